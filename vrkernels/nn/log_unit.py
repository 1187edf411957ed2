"""The Language-binding Object Graph unit. Equation numbers are those of Le's thesis (2021).

Several layers take two inputs, joined. Their weights are applied in halves, so that the half that is
the same at every step is computed once, and the other half is cut out and cast once. A layer that is
not `is_plain` is called whole instead.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._torch_state import name_for_export
from ..ops.arguments import Arguments, check_choice, check_int, check_probability
from ..ops.dense import dense
from ..ops.masking import keep_rows, masked_softmax
from .attention import AdditiveAttention
from .gcn import LowRankGCN
from .init import (
    Device,
    Factory,
    is_plain,
    linear,
    reset_biases,
    reset_children,
    reset_weights,
    xavier,
    zeros,
)


class LOGOutput(NamedTuple):
    """What `LOGUnit` concluded, and where it looked at each step.

    Attributes:
        memory: `[B, dim]`, after the last step.
        word_attention: `[B, steps, heads, S]`, of the control.
        factor: `[B, steps, N, rank]`. A step's adjacency is `factor @ factor.mT`.
        binding: `[B, steps, N, S]`, each object's gated attention over the words; None without binding.
        object_attention: `[B, steps, N]`, of the readout.
    """

    memory: Tensor
    word_attention: Tensor
    factor: Tensor
    binding: Tensor | None
    object_attention: Tensor


name_for_export(LOGOutput, "vrkernels.nn.LOGOutput")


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
    """Picks the words that each step attends to (Eqs. 6.4 to 6.7).

    No step's control depends on the memory, so all are computed before the first step.
    """

    def __init__(
        self, dim: int, steps: int, heads: int, scorers: int, released: bool, factory: Factory
    ) -> None:
        super().__init__()
        self.shared = linear(dim, dim, **factory) if released else None
        self.step_weight = xavier(steps, dim, dim, **factory)
        self.step_bias = zeros(steps, dim, **factory)
        self.head_mix = None if released else zeros(steps, heads, **factory)
        self.join = linear(2 * dim, dim, **factory)
        # [scorers, heads, dim], each head initialised as a layer with one output.
        self.heads = nn.Parameter(xavier(scorers, heads, 1, dim, **factory).detach()[:, :, 0])

    def reset_parameters(self) -> None:
        reset_children(self)
        reset_weights(self.step_weight, self.heads[:, :, None])
        reset_biases(self.step_bias, self.head_mix)

    def forward(self, words: Tensor, question: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sum of the heads' controls `[B, steps, dim]`, and their attention."""
        encoded = question if self.shared is None else self.shared(question).tanh()
        queries = dense(encoded, self.step_weight.flatten(0, 1), self.step_bias.flatten())
        queries = queries.unflatten(-1, self.step_bias.shape)
        # The join's half that takes the query does not depend on earlier steps, so it is applied at once.
        in_halves = is_plain(self.join)
        if in_halves:
            from_past, from_query = self.join.weight.to(queries.dtype).chunk(2, 1)
            joined_queries = dense(queries, from_query, self.join.bias).unbind(1)
        start = question if self.head_mix is None else queries[:, 0]
        controls = start[:, None].expand(-1, self.heads.shape[1], -1)
        sums = []
        attention = []
        for step, query in enumerate(queries.unbind(1)):
            if self.head_mix is None:  # the release blends its two heads by the query
                share = query.sigmoid()
                first, second = controls.unbind(1)
                past = share * first + (1 - share) * second
            else:
                past = (self.head_mix[step].softmax(0)[:, None] * controls).sum(1)
            scorer = self.heads[step % len(self.heads)]  # tied steps share one
            if in_halves:
                joined = joined_queries[step] + dense(past, from_past)
            else:
                joined = self.join(torch.cat([past, query], -1))
            probes = joined[:, None] * scorer
            weights = masked_softmax(probes @ words.mT, None if mask is None else mask[:, None])
            controls = weights @ words
            sums.append(controls.sum(1))
            attention.append(weights)
        return torch.stack(sums, 1), torch.stack(attention, 1)


class _Modulation(nn.Module):
    """`W [objects; memory * objects]` (Eq. 6.3), split so that the first half serves every step."""

    def __init__(self, dim: int, released: bool, with_memory: bool, drop: float, factory: Factory) -> None:
        super().__init__()
        self.released = released
        self.with_memory = with_memory
        self.objects = linear(dim, dim, **factory) if released else nn.Identity()
        self.memory = linear(dim, dim, **factory) if released and with_memory else nn.Identity()
        self.join = linear(dim * (1 + with_memory), dim, **factory)
        self.drop = nn.Dropout(drop)  # the cell applies it, but it is in this part's mode

    def prepare(self, objects: Tensor) -> tuple[Tensor, ...]:
        """What the memory multiplies, the half of the result that needs no memory, and the other's weight."""
        keys = self.objects(objects)
        if not is_plain(self.join):
            return (keys,)
        for_keys, for_modulated = self.join.weight.to(keys.dtype).tensor_split([keys.shape[-1]], 1)
        return keys, dense(keys, for_keys, self.join.bias), for_modulated

    def forward(self, prepared: tuple[Tensor, ...], memory: Tensor) -> Tensor:
        keys, *halves = prepared
        modulated = [self.memory(memory)[:, None] * keys] if self.with_memory else []
        if not halves:
            nodes = self.join(torch.cat([keys, *modulated], -1))
        elif modulated:
            nodes = halves[0] + dense(modulated[0], halves[1])
        else:
            nodes = halves[0]
        return F.elu(nodes) if self.released else nodes


class _Binding(nn.Module):
    """Lets each object attend to the words (Eqs. 6.10 to 6.12), and projects both back to `dim`."""

    def __init__(self, config: _Config, factory: Factory) -> None:
        super().__init__()
        self.attention = AdditiveAttention(config.dim, **factory)
        self.gate_hidden = linear(config.dim, config.dim, **factory)
        self.gate = linear(config.dim, 1, **factory)
        self.update = linear(2 * config.dim, config.dim, **factory)

    def prepare(self, words: Tensor) -> tuple[Tensor, ...]:
        """The words' keys, gates and values, and `update`'s weight for the nodes.

        A weighted sum commutes with a projection, so the values take `update`'s second half once
        here, in place of each step's result.
        """
        keys = self.attention.project_key(words)
        if not is_plain(self.update):
            return keys, self._gates(words)
        for_nodes, for_words = self.update.weight.to(words.dtype).chunk(2, 1)
        return keys, self._gates(words), dense(words, for_words), for_nodes

    def _gates(self, words: Tensor) -> Tensor:
        if is_plain(self.gate_hidden) and is_plain(self.gate):
            # The two layers have nothing between them, so they fold into one vector.
            logits = dense(
                words, self.gate.weight @ self.gate_hidden.weight, self.gate(self.gate_hidden.bias)
            )
        else:
            logits = self.gate(self.gate_hidden(words))
        return logits[..., 0].sigmoid()

    def forward(
        self,
        prepared: tuple[Tensor, ...],
        nodes: Tensor,
        queries: Tensor,
        words: Tensor,
        mask: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        key, gate, *projected = prepared
        values = projected[0] if projected else words
        bound, weights = self.attention(queries, words, values, gate=gate, mask=mask, projected_key=key)
        if not projected:
            return self.update(torch.cat([nodes, bound], -1)), weights
        return dense(nodes, projected[1], self.update.bias) + bound, weights


class _Inputs(NamedTuple):
    words: Tensor
    objects: Tensor
    word_mask: Tensor | None
    object_mask: Tensor | None


class _Cell(nn.Module):
    """One step: build the graph, bind words to it, refine it, and update the memory."""

    def __init__(self, config: _Config, factory: Factory) -> None:
        super().__init__()
        self.config = config
        drop = config.dropout if config.released else 0.0
        self.graph = _Modulation(config.dim, config.released, config.graph_memory, drop, factory)
        self.factor = linear(config.dim, config.rank, bias=False, **factory)
        # The release refines the binding's nodes; the thesis refines the graph's.
        has_queries = config.binding or config.released
        self.queries = (
            _Modulation(config.dim, config.released, config.binding_memory, drop, factory)
            if has_queries
            else None
        )
        self.binding = _Binding(config, factory) if config.binding else None
        self.gcn = LowRankGCN(
            config.dim, config.layers, dropout=config.dropout, tied=config.tied_layers, **factory
        )
        self.readout = linear(config.dim, 1, bias=False, **factory)
        self.memory = linear(2 * config.dim, config.dim, **factory)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a pickle of release 0.1.0, both modulations share the cell's dropout."""
        super().__setstate__(state)
        if "drop" in self._modules:
            for modulation in filter(None, (self.graph, self.queries)):
                modulation.drop = self.get_submodule("drop")  # type: ignore[assignment]

    def prepare(self, inputs: _Inputs) -> dict[str, tuple[Tensor, ...]]:
        """Whatever is the same at every step."""
        prepared = {"graph": self.graph.prepare(inputs.objects)}
        if self.binding is not None:
            prepared["binding"] = self.binding.prepare(inputs.words)
        # Dropout on the objects is drawn anew at each step, so their projection cannot then be shared.
        if self.queries is not None and not (self.queries.drop.training and self.queries.drop.p):
            prepared["queries"] = self.queries.prepare(inputs.objects)
        return prepared

    def forward(
        self, inputs: _Inputs, prepared: dict[str, tuple[Tensor, ...]], memory: Tensor, control: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        """The next memory, and this step's `factor`, `binding` and `object_attention` of `LOGOutput`."""
        config = self.config
        real_rows = None if inputs.object_mask is None else inputs.object_mask[..., None]
        nodes = self.graph(prepared["graph"], memory)
        described = nodes * control[:, None] if config.graph_language else nodes
        if config.released:
            described = self.graph.drop(F.elu(described))
        factor = masked_softmax(self.factor(described), real_rows, dim=1)

        weights = None
        if self.queries is not None:
            ready = prepared.get("queries") or self.queries.prepare(self.queries.drop(inputs.objects))
            queries = self.queries(ready, memory)
            nodes = queries if config.released else nodes
        if self.binding is not None:
            nodes, weights = self.binding(prepared["binding"], nodes, queries, inputs.words, inputs.word_mask)
            weights = keep_rows(weights, inputs.object_mask)

        nodes = self.gcn(nodes, factor, inputs.object_mask)
        attention = masked_softmax(self.readout(nodes)[..., 0], inputs.object_mask)
        summary = (attention[:, None] @ nodes)[:, 0]
        return self.memory(torch.cat([memory, summary], -1)), factor, weights, attention


class LOGUnit(nn.Module):
    """The recurrent unit of LOGNet (Language-binding Object Graph Network), run for all its steps.

    Each step builds a graph of the objects, binds words to its nodes, refines it with graph
    convolutions, and adds what it found to a memory.

    Args:
        dim: width of words, objects and memory.
        steps: of reasoning.
        form: `thesis` follows the equations; `released` is what the authors' code computes,
            which needs two heads.
        rank: of each step's adjacency.
        heads: of the control's attention over words.
        layers: of the GCN, whose weights are shared if `tied_layers`.
        tied_steps: share all weights between steps, except the question's projection.
        dropout: in training.
        graph_memory, graph_language, binding, binding_memory: False gives the thesis's ablations
            (Table 6.4) without that part.
        device, dtype: of the parameters.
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
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        check_choice("form", form, ("thesis", "released"))
        for name, value in (("dim", dim), ("steps", steps), ("rank", rank), ("heads", heads)):
            check_int(name, value, 1)
        released = form == "released"
        dropout = check_probability("dropout", dropout)
        if released and heads != 2:
            raise ValueError(f"heads must be 2 in the released form, not {heads}")
        config = _Config(
            dim=dim,
            released=released,
            rank=rank,
            layers=layers,
            tied_layers=tied_layers,
            dropout=dropout,
            graph_memory=graph_memory,
            graph_language=graph_language,
            binding=binding,
            binding_memory=binding_memory,
        )
        self.dim = dim
        cells = 1 if tied_steps else steps
        self.initial_memory = nn.Parameter(torch.randn(1, dim, **factory))
        self.control = _Control(dim, steps, heads, cells, released, factory)
        # Without `graph_language` the control gets no gradient, for which distributed training would wait.
        self.control.requires_grad_(graph_language)
        self.cells = nn.ModuleList(_Cell(config, factory) for _ in range(cells))

    def reset_parameters(self) -> None:
        nn.init.normal_(self.initial_memory)
        reset_children(self)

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
        inputs = _Inputs(words, objects, word_mask, object_mask)

        controls, word_attention = self.control(words, question, word_mask)
        cells: list[_Cell] = list(self.cells)  # type: ignore[arg-type]
        prepared = [cell.prepare(inputs) for cell in cells]
        memory = self.initial_memory.expand(words.shape[0], -1)
        traces = []
        for step, control in enumerate(controls.unbind(1)):
            index = step % len(cells)
            memory, *trace = cells[index](inputs, prepared[index], memory, control)
            traces.append(trace)
        factors, weights, attention = zip(*traces, strict=True)
        binding = None if weights[0] is None else torch.stack(weights, 1)
        return LOGOutput(memory, word_attention, torch.stack(factors, 1), binding, torch.stack(attention, 1))
