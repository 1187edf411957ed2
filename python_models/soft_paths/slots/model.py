"""The model of `form=slots` and `form=paper`: a guide gives directions, and a traveler follows them."""

from collections.abc import Iterable

import msgspec
import torch
from torch import nn

from ...core.family import AxisNames, labelled_rows
from ..graph import Graph
from ..heads import Heads
from ..inputs import GraphBatch
from ..journey import Journey, Travel
from ..model import SoftPathModel
from .config import SlotsConfig
from .guide import Guide
from .prediction import SumsReadout
from .traveler import PaperTraveler, Traveler


class SlotsModel(SoftPathModel, config=SlotsConfig):
    config: SlotsConfig

    def _add_guide_and_heads(self, image_dim: int) -> None:
        config = self.config
        self.guide = Guide(config, len(self.schema.words))
        kind = Traveler if config.form == "slots" else PaperTraveler
        self.traveler = kind(config, self.builder.node_dim, self.builder.edge_dim)
        question_dim = self.guide.reader.question_dim
        of_heads = msgspec.structs.replace(config, guide_dim=question_dim // 2)  # which is each way
        self.heads = heads = Heads(of_heads, self.schema, image_dim, config.direction_dim)
        if config.sums and heads.learned is not None:
            heads.learned = SumsReadout(config, question_dim, heads.features, len(heads.words.names))

    def _travel(self, batch: GraphBatch, graph: Graph) -> Travel:
        guidance = self.guide(batch.words)
        walked = self.traveler(graph, guidance.directions)
        paths, singled_out = walked if self.config.form == "paper" else (walked, None)
        if self.config.sums and singled_out is not None:
            singled_out = torch.cat([singled_out, paths[:, :, -1]], 1)
        journey = Journey(paths, guidance.slots, {})
        return Travel(
            journey, guidance.question, guidance.penalty, guidance.directions, singled_out=singled_out
        )

    def _meanings(self) -> tuple[Iterable[nn.Module], float]:
        parts = self.traveler, self.guide.meanings, self.heads.condition
        return [part for part in parts if part is not None], 0.5

    def guide_labels(self) -> AxisNames:
        of_nodes = "node.weight", "key.weight", "source", "target"
        return {
            "guide.meanings.weight": {0: self.schema.words},
            "heads.learned.features": {1: self.builder.node_names[: self.heads.features]},
            **labelled_rows("heads.learned.answer", self.answers),
            "traveler.walk.edge_weight": {2: self.builder.edge_names},
            **{f"traveler.{name}": {1: self.builder.node_names} for name in of_nodes},
        }
