"""The Memory, Attention and Composition (MAC) cell (Hudson and Manning, ICLR 2018), run for all its steps."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrkernels.nn.init import is_plain, linear, reset_weights, xavier, zeros
from vrkernels.ops.dense import dense
from vrkernels.ops.masking import keep_rows, masked_softmax

from .text import Text


class Reasoning(NamedTuple):
    """What a reasoner over words and objects returns. The attention has gradients."""

    memory: Tensor  # [B, dim]
    word_attention: Tensor  # [B, steps, S]; LOGNet has a row for each head of each step
    object_attention: Tensor  # [B, steps, N]
    adjacency_factor: Tensor | None = None  # LOGNet's [B, steps, N, rank]
    binding: Tensor | None = None  # LOGNet's [B, steps, N, S]


class Mac(nn.Module):
    """`read` is `linear`, as in the thesis's Eqs. 4.12 to 4.14, or `deep`, as in MAC's own code."""

    def __init__(self, dim: int, steps: int, read: Literal["linear", "deep"], dropout: float) -> None:
        super().__init__()
        self.step_weight = xavier(steps, dim, dim)
        self.step_bias = zeros(steps, dim)
        self.control = linear(2 * dim, dim)
        self.word_score = xavier(1, dim)
        self.initial_memory = nn.Parameter(torch.randn(1, dim))
        self.join = linear(2 * dim, dim, bias=read == "deep")
        self.object_score = xavier(1, dim)
        layers = ("memory", "objects", "hidden") if read == "deep" else ()
        self.deep = nn.ModuleDict({name: linear(dim, dim) for name in layers})
        self.write = linear(2 * dim, dim)
        self.drop = nn.Dropout(dropout)

    def reset_parameters(self) -> None:
        reset_weights(self.step_weight, self.word_score, self.object_score)
        nn.init.zeros_(self.step_bias)
        nn.init.normal_(self.initial_memory)

    def forward(self, text: Text, objects: Tensor, mask: Tensor | None = None) -> Reasoning:
        """`objects [B, N, dim]` are the knowledge base."""
        words = keep_rows(text.words, text.mask)
        objects = keep_rows(objects, mask)
        queries = dense(text.summary, self.step_weight.flatten(0, 1), self.step_bias.flatten())
        # Eq. 4.13's matrix has a half for the objects times the memory, and one for the objects alone.
        in_halves = is_plain(self.join)
        keys = self.deep["objects"](self.drop(objects)) if self.deep else objects
        if in_halves:
            with_memory, alone = self.join.weight.chunk(2, 1)
        if in_halves and self.deep:
            unchanging = dense(keys, alone, self.join.bias)

        control = text.summary
        memory = self.initial_memory.expand_as(text.summary)
        on_words = []
        on_objects = []
        for query in queries.unflatten(-1, self.step_bias.shape).unbind(1):
            # The control unit (Eqs. 4.8 to 4.10) attends to the words.
            probe = self.control(torch.cat([control, query], -1)) * self.word_score
            on_words.append(masked_softmax((words @ probe[..., None])[..., 0], text.mask))
            control = (on_words[-1][:, None] @ words)[:, 0]
            # The read unit attends to the objects.
            if self.deep:
                recalled = self.deep["memory"](self.drop(memory))[:, None]
                joined = (
                    unchanging + dense(keys * recalled, with_memory)
                    if in_halves
                    else self._joined(keys, recalled)
                )
                scores = F.elu(self.deep["hidden"](F.elu(joined)) * control[:, None]) @ self.object_score[0]
            elif not in_halves:
                scores = (self._joined(keys, memory[:, None]) * control[:, None]) @ self.object_score[0]
            else:  # Eqs. 4.12 to 4.14 are linear, so their matrices can act on the probe, not on every object
                probe = control * self.object_score
                scores = (objects @ (probe @ with_memory * memory + probe @ alone)[..., None])[..., 0]
            on_objects.append(masked_softmax(scores, mask))
            retrieved = (on_objects[-1][:, None] @ objects)[:, 0]
            memory = self.write(torch.cat([memory, retrieved], -1))
        return Reasoning(memory, torch.stack(on_words, 1), torch.stack(on_objects, 1))

    def _joined(self, keys: Tensor, memory: Tensor) -> Tensor:
        return self.join(torch.cat([keys * memory, keys], -1))
