"""The model of `form=steps`."""

from ...core.family import AxisNames, labelled_rows
from ..heads import Heads, gate_names
from ..model import SoftPathModel
from ..word_tables import table_labels
from .config import StepsConfig
from .guide import WordSteps


class StepsModel(SoftPathModel, config=StepsConfig):
    config: StepsConfig

    def _add_guide_and_heads(self, image_dim: int) -> None:
        self.heads = Heads(self.config, self.schema, image_dim, sets_gates=False)
        self.guide = WordSteps(self.config, self.schema, self.builder, self.heads.gates)

    def guide_labels(self) -> AxisNames:
        return {
            "guide.operations.weight": {0: self.schema.words},
            **table_labels(self.schema, self.builder.node_names, self.builder.edge_names),
            **labelled_rows("guide.to_votes", gate_names(self.guide.voted_gates)),
        }
