"""The Language-binding Object Graph unit. Equation numbers are those of Le's thesis (2021)."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import _register_namedtuple

from ..ops.arguments import Arguments, check_choice, check_int, check_probability
from ..ops.dense import dense
from ..ops.masking import keep_rows, masked_softmax
from .attention import AdditiveAttention
from .gcn import LowRankGCN
from .init import linear, xavier, zeros


class LOGOutput(NamedTuple):
    memory: Tensor  # [B, dim], after the last step
    word_attention: Tensor  # [B, steps, heads, S]
    factor: Tensor  # [B, steps, N, rank]; a step's adjacency is factor @ factor.mT
    binding: Tensor | None  # [B, steps, N, S], gate included
    object_attention: Tensor  # [B, steps, N]


_register_namedtuple(LOGOutput, serialized_type_name="vrkernels.nn.LOGOutput")  # for torch.export.save


@dataclass(frozen=True)
class _Config:
    dim: int
    released: bool
    rank: int
    layers: int
    tied_layers: bool
    dropout: float
    graph_memory: bool
    graph_language: bool
    binding: bool
    binding_memory: bool


class _Control(nn.Module):
    """Eqs. 6.4 to 6.7. No step's control depends on the memory, so all come first."""

    def __init__(self, dim: int, steps: int, heads: int, scorers: int, released: bool) -> None:
        super().__init__()
        self.shared = linear(dim, dim) if released else None
        self.step_weight = xavier(steps, dim, dim)
        self.step_bias = zeros(steps, dim)
        self.head_mix = None if released else zeros(steps, heads)
        self.join = linear(2 * dim, dim)
        self.heads = nn.Parameter(xavier(scorers, heads, 1, dim).detach()[:, :, 0])

    def forward(self, words: Tensor, question: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sum of the heads' controls `[B, steps, dim]`, and their attention."""
        seed = question if self.shared is None else self.shared(question).tanh()
        queries = dense(seed, self.step_weight.flatten(0, 1), self.step_bias.flatten())
        queries = queries.unflatten(-1, self.step_bias.shape)
        from_past, from_query = self.join.weight.chunk(2, 1)
        joined = dense(queries, from_query, self.join.bias)
        start = question if self.head_mix is None else queries[:, 0]
        controls = start[:, None].expand(-1, self.heads.shape[1], -1)
        sums = []
        attention = []
        for t, (query, base) in enumerate(zip(queries.unbind(1), joined.unbind(1), strict=True)):
            if self.head_mix is None:
                share = query.sigmoid()
                first, second = controls.unbind(1)
                past = share * first + (1 - share) * second
            else:
                past = (self.head_mix[t].softmax(0)[:, None] * controls).sum(1)
            probes = (base + dense(past, from_past))[:, None] * self.heads[t % len(self.heads)]
            weights = masked_softmax(probes @ words.mT, None if mask is None else mask[:, None])
            controls = weights @ words
            sums.append(controls.sum(1))
            attention.append(weights)
        return torch.stack(sums, 1), torch.stack(attention, 1)


class _Modulation(nn.Module):
    """`W [k; m * k]` (Eq. 6.3), split so that the half without the memory can be reused."""

    def __init__(self, dim: int, released: bool, with_memory: bool) -> None:
        super().__init__()
        self.released = released
        self.with_memory = with_memory
        self.objects = linear(dim, dim) if released else nn.Identity()
        self.memory = linear(dim, dim) if released and with_memory else nn.Identity()
        self.join = linear(dim * (1 + with_memory), dim)

    def prepare(self, objects: Tensor) -> tuple[Tensor, ...]:
        k = self.objects(objects)
        return k, dense(k, self.join.weight[:, : k.shape[-1]], self.join.bias)

    def forward(self, prepared: tuple[Tensor, ...], memory: Tensor) -> Tensor:
        k, h = prepared
        if self.with_memory:
            h = h + dense(self.memory(memory)[:, None] * k, self.join.weight[:, k.shape[-1] :])
        return F.elu(h) if self.released else h


class _Binding(nn.Module):
    """Eqs. 6.10 to 6.12, and the projection of a bound node back to `dim`."""

    def __init__(self, c: _Config) -> None:
        super().__init__()
        self.attention = AdditiveAttention(c.dim)
        self.gate_hidden = linear(c.dim, c.dim)
        self.gate = linear(c.dim, 1)
        self.update = linear(2 * c.dim, c.dim)

    def prepare(self, words: Tensor) -> tuple[Tensor, ...]:
        """The words' keys, gates and values. Attention is linear in the last, so they are projected now."""
        # The gate's two layers have nothing between them, so they fold into one vector.
        folded = self.gate.weight @ self.gate_hidden.weight, self.gate(self.gate_hidden.bias)
        values = dense(words, self.update.weight[:, words.shape[-1] :])
        return self.attention.project_key(words), dense(words, *folded)[..., 0].sigmoid(), values

    def forward(
        self,
        prepared: tuple[Tensor, ...],
        nodes: Tensor,
        queries: Tensor,
        words: Tensor,
        mask: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        key, gate, values = prepared
        bound, weights = self.attention(queries, words, values, gate=gate, mask=mask, projected_key=key)
        return dense(nodes, self.update.weight[:, : nodes.shape[-1]], self.update.bias) + bound, weights


class _Inputs(NamedTuple):
    words: Tensor
    objects: Tensor
    word_mask: Tensor | None
    object_mask: Tensor | None


class _Cell(nn.Module):
    """One step: build the graph, bind words to it, refine it, and update the memory."""

    def __init__(self, c: _Config) -> None:
        super().__init__()
        self.config = c
        self.graph = _Modulation(c.dim, c.released, c.graph_memory)
        self.factor = linear(c.dim, c.rank, bias=False)
        # The release refines the binding's nodes; the thesis refines the graph's.
        has_queries = c.binding or c.released
        self.queries = _Modulation(c.dim, c.released, c.binding_memory) if has_queries else None
        self.binding = _Binding(c) if c.binding else None
        self.gcn = LowRankGCN(c.dim, c.layers, dropout=c.dropout, tied=c.tied_layers)
        self.readout = linear(c.dim, 1, bias=False)
        self.memory = linear(2 * c.dim, c.dim)
        self.drop = nn.Dropout(c.dropout if c.released else 0.0)

    def prepare(self, x: _Inputs) -> dict[str, tuple[Tensor, ...]]:
        """Whatever is the same at every step."""
        prepared = {"graph": self.graph.prepare(x.objects)}
        if self.binding is not None:
            prepared["binding"] = self.binding.prepare(x.words)
        if self.queries is not None and not (self.training and self.drop.p):
            prepared["queries"] = self.queries.prepare(x.objects)
        return prepared

    def forward(
        self, x: _Inputs, prepared: dict[str, tuple[Tensor, ...]], memory: Tensor, control: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        c = self.config
        rows = None if x.object_mask is None else x.object_mask[..., None]
        nodes = self.graph(prepared["graph"], memory)
        described = nodes * control[:, None] if c.graph_language else nodes
        if c.released:
            described = self.drop(F.elu(described))
        factor = masked_softmax(self.factor(described), rows, dim=1)

        weights = None
        if self.queries is not None:
            ready = prepared.get("queries") or self.queries.prepare(self.drop(x.objects))
            queries = self.queries(ready, memory)
            nodes = queries if c.released else nodes
        if self.binding is not None:
            nodes, weights = self.binding(prepared["binding"], nodes, queries, x.words, x.word_mask)
            weights = keep_rows(weights, x.object_mask)

        nodes = self.gcn(nodes, factor, x.object_mask)
        attention = masked_softmax(self.readout(nodes)[..., 0], x.object_mask)
        summary = (attention[:, None] @ nodes)[:, 0]
        return self.memory(torch.cat([memory, summary], -1)), factor, weights, attention


class LOGUnit(nn.Module):
    """LOGNet's recurrent unit, run for all its steps.

    Args:
        dim: width of words, objects and memory.
        form: `thesis` follows the equations; `released` is what the authors' code computes,
            which needs two heads.
        rank: of each step's adjacency.
        heads: of the control's attention over words.
        layers: of the GCN, whose weights are shared if `tied_layers`.
        tied_steps: share all weights between steps, except the question's projection.
        graph_memory, graph_language, binding, binding_memory: False gives the thesis's ablations
            (Table 6.4) without that part.
    """

    def __init__(
        self,
        dim: int,
        steps: int = 8,
        *,
        form: str = "thesis",
        rank: int = 1,
        heads: int = 2,
        layers: int = 8,
        tied_layers: bool = True,
        tied_steps: bool = True,
        dropout: float = 0.15,
        graph_memory: bool = True,
        graph_language: bool = True,
        binding: bool = True,
        binding_memory: bool = True,
    ) -> None:
        super().__init__()
        check_choice("form", form, ("thesis", "released"))
        for name, value in (("dim", dim), ("steps", steps), ("rank", rank), ("heads", heads)):
            check_int(name, value, 1)
        released = form == "released"
        dropout = check_probability("dropout", dropout)
        if released and heads != 2:
            raise ValueError(f"heads must be 2 in the released form, not {heads}")
        parts = graph_memory, graph_language, binding, binding_memory
        config = _Config(dim, released, rank, layers, tied_layers, dropout, *parts)
        self.dim = dim
        cells = 1 if tied_steps else steps
        self.initial_memory = nn.Parameter(torch.randn(1, dim))
        self.control = _Control(dim, steps, heads, cells, released)
        self.control.requires_grad_(graph_language)  # it would stall distributed training unused
        self.cells = nn.ModuleList(_Cell(config) for _ in range(cells))

    def forward(
        self,
        words: Tensor,
        question: Tensor,
        objects: Tensor,
        *,
        word_mask: Tensor | None = None,
        object_mask: Tensor | None = None,
    ) -> LOGOutput:
        """Takes `[B, S, dim]`, `[B, dim]` and `[B, N, dim]`; the masks are True for real entries."""
        check = Arguments("words", words)
        check.sizes["dim"] = self.dim
        words = check.floats("words", words, "B", "S", "dim")
        question = check.floats("question", question, "B", "dim")
        objects = check.floats("objects", objects, "B", "N", "dim")
        words = keep_rows(words, check.mask("word_mask", word_mask, "B", "S"))
        objects = keep_rows(objects, check.mask("object_mask", object_mask, "B", "N"))
        x = _Inputs(words, objects, word_mask, object_mask)

        controls, word_attention = self.control(words, question, word_mask)
        cells: list[_Cell] = list(self.cells)  # type: ignore[arg-type]
        prepared = [cell.prepare(x) for cell in cells]
        memory = self.initial_memory.expand(words.shape[0], -1)
        traces = []
        for t, control in enumerate(controls.unbind(1)):
            memory, *trace = cells[t % len(cells)](x, prepared[t % len(cells)], memory, control)
            traces.append(trace)
        factors, weights, attention = zip(*traces, strict=True)
        binding = None if weights[0] is None else torch.stack(weights, 1)
        return LOGOutput(memory, word_attention, torch.stack(factors, 1), binding, torch.stack(attention, 1))
