"""The soft-path model, in each of its forms."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from ..layers.habits import Device, WholeModel
from .answers import Prediction
from .baselines import Baseline
from .config import SoftPathConfig
from .encoders import Guide
from .graph import Graph, GraphBuilder
from .heads import Heads
from .hops.guide import Hops
from .inputs import GraphBatch
from .journey import Journey, Travel
from .perception import Perception
from .schema import Schema
from .slots.traveler import PaperTraveler, Traveler
from .steps.guide import WordSteps


class Output(NamedTuple):
    prediction: Prediction
    penalty: Tensor  # keeps words and gates from committing early in training
    journey: Journey | None  # None for the baselines
    effort: Tensor | None = None  # of word steps: the expected moves, and a little for a second set


def _check(config: SoftPathConfig, schema: Schema) -> None:
    if config.form == "hops" and not schema.labels:
        raise InputError("form=hops is for one's own graphs; the other forms are steps, slots and paper")
    if config.form == "hops" and (config.paths > 1 or config.length < 2):
        raise InputError("form=hops has paths=1, and a length of 2 or more; form=steps has two paths")
    if config.form == "steps" and config.paths != 2:
        raise InputError("form=steps has two paths, the current set and the held one")
    if config.form in ("steps", "hops") and {"verify", "point"} & set(config.heads):
        raise InputError("the verify and point heads need form=slots")
    if config.image_features != "none" and schema.labels:
        raise InputError("image_features needs nodes with boxes, as in CLEVR, GQA and AI2D")


class SoftPathModel(WholeModel):
    """A guide that finds paths from the question, and answer heads, for any dataset of graphs."""

    def __init__(
        self,
        config: SoftPathConfig,
        schema: Schema,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.schema = schema
        if config.follows_paths:
            self._add_paths(config, schema)
        else:
            self.baseline = Baseline(config, schema)
            self.answers = schema.answers
        self.to(device=device, dtype=dtype)

    def _add_paths(self, config: SoftPathConfig, schema: Schema) -> None:
        _check(config, schema)
        self.perception = Perception(config, schema) if config.image_features != "none" else None
        image_dim = self.perception.added_dim if self.perception else 0
        self.builder = GraphBuilder(config, schema, image_dim)
        self.guide: Guide | WordSteps | Hops
        if config.form in ("slots", "paper"):
            self.guide = Guide(config, len(schema.words))
            kind = Traveler if config.form == "slots" else PaperTraveler
            self.traveler = kind(config, self.builder.node_dim, self.builder.edge_dim)
        self.heads = Heads(config, schema, image_dim)
        if config.form == "steps":
            self.guide = WordSteps(config, schema, self.builder, self.heads.gates)
        elif config.form == "hops":
            self.guide = Hops(config, schema, self.builder)
        self.answers = self.heads.words.names

    def forward(self, batch: GraphBatch, shortcuts: bool = True) -> Output:
        """`shortcuts` are those of `SoftPathConfig.shortcuts_from`."""
        if not self.config.follows_paths:
            return Output(self.baseline(batch), batch.nodes.new_zeros(()), None)
        if self.perception is not None:
            batch = self.perception(batch)
        travel = self._travel(batch, self.builder(batch, shortcuts))
        prediction, gates, gate_penalty = self.heads(batch, travel, shortcuts)
        penalty = self.config.slot_penalty * travel.penalty + self.config.gate_penalty * gate_penalty
        paths, slots, _, *details = travel.journey  # PyTorch 2.11 cannot compile `_replace`
        return Output(prediction, penalty, Journey(paths, slots, gates, *details), travel.effort)

    def _travel(self, batch: GraphBatch, graph: Graph) -> Travel:
        if not isinstance(self.guide, Guide):
            return self.guide(batch, graph)
        guidance = self.guide(batch.words)
        walked = self.traveler(graph, guidance.directions)
        paths, singled_out = walked if self.config.form == "paper" else (walked, None)
        journey = Journey(paths, guidance.slots, {})
        return Travel(
            journey, guidance.question, guidance.penalty, guidance.directions, singled_out=singled_out
        )

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Parameters with their share of the learning rate. Meanings learn faster than choices."""
        if self.config.follows_paths and not isinstance(self.guide, Guide):
            fast = {p for table in self.guide.tables() for p in table.parameters()}
            share = 1 / 3
        else:
            prefixes = ("traveler.", "guide.meanings.", "heads.condition.")
            fast = {p for name, p in self.named_parameters() if name.startswith(prefixes)}
            share = 0.5
        return [
            ([p for p in self.parameters() if p in fast], 1.0),
            ([p for p in self.parameters() if p not in fast], share),
        ]
