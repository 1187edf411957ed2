from typing import NamedTuple

from torch import Tensor, nn

from ..data.graph.schema import Schema
from .answers import Prediction
from .baselines import Baseline
from .batches import GraphBatch
from .config import SoftPathConfig
from .graph import GraphBuilder
from .guide import Guide
from .heads import Heads
from .traveler import Traveler


class Journey(NamedTuple):
    """How the model came to its answer."""

    paths: Tensor  # [B, paths, T, N]; with softmax destinations, a last node stands for "nothing"
    slots: Tensor | None  # [B, S, paths, T + 1]: the step that each word directs
    gates: dict[str, Tensor]  # each [B, choices], named in `Heads.gates`


class Output(NamedTuple):
    prediction: Prediction
    penalty: Tensor  # keeps slots and gates from committing early in training
    journey: Journey | None  # None for the baselines


class SoftPathModel(nn.Module):
    """A guide, a traveler and answer heads, for any dataset of scene graphs."""

    def __init__(self, config: SoftPathConfig, schema: Schema) -> None:
        super().__init__()
        self.config, self.schema = config, schema
        if config.reasoning != "paths":
            self.baseline, self.answers = Baseline(config, schema), schema.answers
            return
        self.builder = GraphBuilder(config, schema)
        self.guide = Guide(config, len(schema.words))
        self.traveler = Traveler(config, self.builder.node_dim, self.builder.edge_dim)
        self.heads = Heads(config, schema)
        self.answers = self.heads.words.names

    def forward(self, batch: GraphBatch, shortcuts: bool = True) -> Output:
        """`shortcuts` are those of `SoftPathConfig.shortcuts_from`."""
        if self.config.reasoning != "paths":
            return Output(self.baseline(batch), batch.nodes.new_zeros(()), None)
        guidance = self.guide(batch.words)
        paths = self.traveler(self.builder(batch, shortcuts), guidance.directions)
        prediction, gates, gate_penalty = self.heads(batch, guidance, paths[:, :, -1], shortcuts)
        penalty = self.config.slot_penalty * guidance.penalty + self.config.gate_penalty * gate_penalty
        return Output(prediction, penalty, Journey(paths, guidance.slots, gates))

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Parameters with their share of the learning rate. Slots and gates learn at half."""
        fast = ("traveler.", "guide.meanings.", "heads.condition.")
        named = list(self.named_parameters())
        return [
            ([p for name, p in named if name.startswith(fast)], 1.0),
            ([p for name, p in named if not name.startswith(fast)], 0.5),
        ]
