"""BERT or one of its relatives as a text encoder, through transformers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
import transformers
from torch import Tensor, nn

from vrkernels.nn.init import linear

from ..core.errors import InputError
from ..core.text import Words
from ..core.tokens import Tokens, padded
from ..layers.text import Text
from .pretrained import from_pretrained


@functools.lru_cache(maxsize=2)  # each call of `predict` needs it
def _tokenizer(name: str) -> Any:
    return from_pretrained(transformers.AutoTokenizer, name)


class WordPieces:
    """Each sentence ends with a separator, and keeps `most` pieces at most."""

    def __init__(self, name: str, most: int) -> None:
        self.tokenizer = _tokenizer(name)
        self.most = most

    def __call__(self, sentences: Iterable[Words]) -> Tokens:
        texts = [" ".join(words) for words in sentences]
        rows = self.tokenizer(texts, truncation=True, max_length=self.most + 1)["input_ids"]
        return padded([row[1:] for row in rows])  # `BertText` puts one class token before a whole string

    def spell(self, ids: Sequence[int]) -> list[str]:
        """Each piece as text, for a figure."""
        return [self.tokenizer.decode([number]).strip() for number in ids]


class BertText(nn.Module):
    """Trains the last `layers` of the model `name`. A sentence is its states' mean, or its first token's."""

    def __init__(
        self,
        name: str,
        dim: int,
        layers: int | Literal["all"] = "all",
        summary: Literal["mean", "cls"] = "mean",
    ) -> None:
        super().__init__()
        tokenizer = _tokenizer(name)
        if tokenizer.cls_token_id is None or tokenizer.pad_token_id is None:
            raise InputError(f"bert={name} is no encoder of BERT's kind: it lacks a class or a padding token")
        self.first_token = tokenizer.cls_token_id
        self.padding_token = tokenizer.pad_token_id
        self.summary = summary
        self.positions_from_zero = False  # as in stored runs that numbered RoBERTa's positions like BERT's
        self.bert = from_pretrained(transformers.AutoModel, name).float().train()
        self.bert.pooler = None
        if layers != "all":
            self._train_last(layers, name)
        self.project = linear(self.bert.config.hidden_size, dim)

    def _train_last(self, count: int, name: str) -> None:
        depth = self.bert.config.num_hidden_layers
        # Each relative of BERT has its own name for its list of layers.
        stacks = [
            part for part in self.bert.modules() if isinstance(part, nn.ModuleList) and len(part) == depth
        ]
        if not stacks or count > depth:
            raise InputError(
                f"bert_layers={count}, but {name} has {depth if stacks else 'no'} separate layers"
            )
        self.bert.requires_grad_(False)
        stacks[0][depth - count :].requires_grad_(True)

    def forward(self, tokens: Tokens) -> Text:
        return self.together(tokens)[0]

    def together(self, *parts: Tokens) -> list[Text]:
        """Reads the parts as one string (the thesis's Eq. 5.11). Their leading axes broadcast."""
        leading = torch.broadcast_shapes(*(part.lengths.shape for part in parts))
        masks = [part.mask.expand(*leading, -1) for part in parts]
        start = parts[0].ids.new_full((*leading, 1), self.first_token)
        ids = torch.cat([start, *(part.ids.expand(*leading, -1) for part in parts)], -1)
        real = torch.cat([torch.ones_like(start, dtype=torch.bool), *masks], -1)
        states = self.project(self._states(ids.flatten(0, -2), real.flatten(0, -2))).unflatten(0, leading)
        first, *pieces = states.split([1, *(mask.shape[-1] for mask in masks)], -2)
        texts = []
        for words, mask in zip(pieces, masks, strict=True):
            mean = (words * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True)
            texts.append(Text(words, first[..., 0, :] if self.summary == "cls" else mean, mask))
        return texts

    def _states(self, ids: Tensor, real: Tensor) -> Tensor:
        """Moves all padding to the end for the call, so that the model numbers positions in its own way."""
        order = (~real).to(torch.uint8).argsort(dim=1, stable=True)
        kept = real.gather(1, order)
        inputs = {"input_ids": ids.gather(1, order).masked_fill(~kept, self.padding_token)}
        inputs["attention_mask"] = kept
        # Given a mask of two axes, transformers waits for the GPU to see whether any of it is False.
        # It has no public name for the kind of attention; without this one, only that wait returns.
        if getattr(self.bert.config, "_attn_implementation", None) == "sdpa":
            inputs["attention_mask"] = kept[:, None, None]
        if self.positions_from_zero:
            inputs["position_ids"] = kept.cumsum(1) - 1
        states = self.bert(**inputs)[0]
        return states.gather(1, order.argsort(1)[..., None].expand_as(states))
