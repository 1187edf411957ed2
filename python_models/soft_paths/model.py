"""What every form of the soft-path model shares: the graph, the heads and the baselines."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..core.family import AxisNames, ParameterGroups
from ..layers.habits import Device, WholeModel
from .answers import Prediction
from .baselines import Baseline
from .config import PathConfig
from .graph import GraphBuilder
from .heads import Heads
from .inputs import GraphBatch
from .journey import Journey, Travel
from .perception import Perception
from .schema import Schema

_FORMS: dict[type, type] = {}  # each config's model


class Output(NamedTuple):
    prediction: Prediction
    penalty: Tensor  # keeps words and gates from committing early in training
    journey: Journey | None  # None for the baselines
    effort: Tensor | None = None  # the expected moves; in word steps, also a little for a second set


class SoftPathModel(WholeModel):
    """A guide that finds paths from the question, and answer heads, for any dataset of graphs.

    Building one gives the subclass of the config's form, as building a `pathlib.Path` gives the system's.
    """

    config: PathConfig
    guide: Any
    heads: Heads

    def __init_subclass__(cls, config: type[PathConfig] | None = None) -> None:
        if config:
            _FORMS[config] = cls

    def __new__(cls, config: Any = None, schema: Any = None, **placement: Any) -> "SoftPathModel":
        return super().__new__(_FORMS[type(config)] if cls is SoftPathModel else cls)

    def __init__(
        self, config: Any, schema: Schema, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self.schema = schema
        if config.follows_paths:
            self.perception = Perception(config, schema) if config.image_features != "none" else None
            image_dim = self.perception.added_dim if self.perception else 0
            self.builder = GraphBuilder(config, schema, image_dim)
            self._add_guide_and_heads(image_dim)
            self.answers = self.heads.words.names
        else:
            self.baseline = Baseline(config, schema)
            self.answers = schema.answers
        self.to(device=device, dtype=dtype)

    def _add_guide_and_heads(self, image_dim: int) -> None:
        raise NotImplementedError

    def _graph(self, batch: GraphBatch, shortcuts: bool) -> Any:
        """What `_travel` walks on."""
        return self.builder(batch, shortcuts)

    def _travel(self, batch: GraphBatch, graph: Any) -> Travel:
        return self.guide(batch, graph)

    def _meanings(self) -> tuple[Iterable[nn.Module], float]:
        """The parts that hold what words mean, and the others' share of their learning rate."""
        return self.guide.tables(), 1 / 3

    @property
    def move_names(self) -> list[str]:
        """What each of a journey's kinds of move stands for."""
        return self.builder.edge_names

    @property
    def most_hops(self) -> int | None:
        """For a form in which each relation that a question names takes a hop of its own."""
        return None

    def guide_labels(self) -> AxisNames:
        """The name of each index, for those axes of the form's own weights that depend on the data."""
        raise NotImplementedError

    def forward(self, batch: GraphBatch, shortcuts: bool = True) -> Output:
        """`shortcuts` are those of the setting `shortcuts_from`."""
        if not self.config.follows_paths:
            return Output(self.baseline(batch), batch.nodes.new_zeros(()), None)
        if self.perception is not None:
            batch = self.perception(batch)
        travel = self._travel(batch, self._graph(batch, shortcuts))
        prediction, gates, gate_penalty = self.heads(batch, travel, shortcuts)
        penalty = self.config.slot_penalty * travel.penalty + self.config.gate_penalty * gate_penalty
        paths, slots, _, *details = travel.journey  # PyTorch 2.11 cannot compile `_replace`
        return Output(prediction, penalty, Journey(paths, slots, gates, *details), travel.effort)

    def parameter_groups(self) -> ParameterGroups:
        """Parameters with their share of the learning rate. Meanings learn faster than choices."""
        parts, share = self._meanings() if self.config.follows_paths else ([], 0.5)
        fast = {weight for part in parts for weight in part.parameters()}
        return [
            ([weight for weight in self.parameters() if weight in fast], 1.0),
            ([weight for weight in self.parameters() if weight not in fast], share),
        ]
