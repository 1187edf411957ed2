"""The model of `form=hops`."""

from ...core.errors import InputError
from ...core.family import AxisNames, labelled_rows
from ..heads import Heads
from ..model import SoftPathModel
from ..word_tables import table_labels
from .config import HopsConfig
from .guide import Hops


class HopsModel(SoftPathModel, config=HopsConfig):
    config: HopsConfig

    def _add_guide_and_heads(self, image_dim: int) -> None:
        if not self.schema.labels:
            raise InputError("form=hops is for one's own graphs; the other forms are steps, slots and paper")
        if self.config.length < 2:
            raise InputError("form=hops needs a length of 2 or more")
        self.heads = Heads(self.config, self.schema, image_dim)
        self.guide = Hops(self.config, self.schema, self.builder)

    @property
    def move_names(self) -> list[str]:
        return self.guide.move_names

    @property
    def most_hops(self) -> int | None:
        return self.guide.hops if self.config.follows_paths else None

    def guide_labels(self) -> AxisNames:
        kinds = self.guide.kind_names
        return {
            "guide.to_kinds.weight": {0: kinds},
            **table_labels(self.schema, self.builder.node_names, kinds),
            **labelled_rows("guide.to_attributes", self.schema.labels),
        }
