"""The record of soft paths."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from ...core.errors import InputError, tell
from ...core.family import Batches, Family, Preset, Stage, Trained
from ...core.settings import Settings
from ...data.folders import TRIPLES, require_dataset
from ...data.graph import datasets, everyday
from ...data.graph.graphs import GENERATED, GraphQuestions
from ...training.loading import evaluating
from ..answers import Targets, count_of, is_truth
from ..config import PathConfig
from ..forms import SoftPathConfig
from ..hops.config import HopsConfig
from ..inputs import GraphBatch
from ..model import SoftPathModel
from ..schema import Schema
from . import fine_tuning, predict, presets, scoring, singles
from .batches import LARGE_GRAPH, SMALL_GRAPH, Batcher
from .depth import hops_needed
from .doubts import Experience
from .exam import Asked, Exam
from .knowledge.family import ON_TRIPLES
from .pictures import pictures_of
from .schemas import own_schema, schema_of
from .scoring import majority_answers

# As shares of training:
_PENALTY_ENDS = 0.8
# Earlier, no word would ever try a move. Later, only the moves that questions need are worth their cost.
_MOVE_COST_BEGINS = 0.1
_MOVE_COST_RISES_FOR = 0.4

_Part = tuple[GraphBatch, Targets]


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: Any  # a `PathConfig`
    schema: Schema
    majority: dict[str, str]
    experience: Experience = Experience()


def _preset(folder: Path | None, given: Mapping[str, Any], earlier: Any) -> Preset:
    on_triples = datasets.recognize(folder) == TRIPLES
    if earlier and on_triples == isinstance(earlier, PathConfig):
        raise InputError("--init cannot carry a model between graphs of triples and other graphs")
    return (ON_TRIPLES.preset if on_triples else presets.preset)(folder, given, earlier)


def _read_training(
    folder: Path | None, config: PathConfig, settings: Settings, recipe: object
) -> GraphQuestions:
    return datasets.load(folder, settings.split, settings.groups, settings.fraction, config.everyday)


def _read(trained: Trained, folder: Path | None, split: str, settings: Settings) -> GraphQuestions:
    require_dataset(trained.dataset, datasets.recognize(folder), folder)
    return datasets.load(folder, split, settings.groups, for_training=False)


def _describe(config: PathConfig, data: GraphQuestions) -> Saved:
    schema = own_schema(data) if data.has_names else schema_of(data, config.most_relations)
    if schema.labels and config.form != "hops" and config.follows_paths:
        tell(
            f"form={config.form} suits questions like CLEVR's, whose anchor follows its relation; "
            "on other wording the default form=hops learns far better."
        )
    if isinstance(config, HopsConfig) and config.deepens and schema.labels:
        config = msgspec.structs.replace(config, length=max(config.length, hops_needed(data, schema) + 1))
    if config.everyday:
        known = set(schema.words)
        synonyms = {
            word: usual for word, usual in everyday.SYNONYMS.items() if usual in known and word not in known
        }
        schema = msgspec.structs.replace(schema, synonyms=synonyms)
    return Saved(
        config, schema, majority_answers(data), Experience.of(Batcher(data, schema, sparse=config.definite))
    )


def _extended(saved: Saved, earlier: Saved) -> Saved:
    schema = fine_tuning.joined_schema(saved.schema, earlier.schema)
    return msgspec.structs.replace(
        saved, schema=schema, experience=saved.experience.joined(earlier.experience)
    )


def _concluded(trained: Trained, data: GraphQuestions) -> Saved:
    """Records which descriptions in counts and yes-or-no questions always fitted one node."""
    saved = trained.saved
    if saved.config.form != "hops" or not saved.config.follows_paths:
        return saved
    asked = [
        Asked(scene, one, allow_unknown=True)
        for scene, questions in data.examples
        for one in questions
        if is_truth(str(one.answer)) or count_of(str(one.answer)) is not None
    ]
    if not asked:
        return saved
    exam = Exam(
        trained.model, asked[:: 1 + len(asked) // singles.MOST_STUDIED], saved.experience, lambda _: Path()
    )
    with evaluating(trained.model):
        found = singles.find_singles(
            description
            for index in exam.batches()
            for row, verdict in zip(index.tolist(), exam.answer(index), strict=True)
            if verdict.label == exam.asked[row].question.answer  # or the model may have misread it
            for description in singles.on_the_path(exam.outline(row), verdict.account)
        )
    return msgspec.structs.replace(saved, experience=msgspec.structs.replace(saved.experience, singles=found))


def _lengths_for_curriculum(data: GraphQuestions) -> np.ndarray:
    """Everyday questions count as long ones. Met first, their "Is the…" would hide CLEVR's comparisons."""
    is_generated = data.group == data.groups.get(GENERATED, -1)
    if is_generated.all():
        return data.length
    return np.where(is_generated, int(np.quantile(data.length[~is_generated], 0.95)) + 1, data.length)


def _batches(trained: Trained, data: GraphQuestions, pad_to: int) -> Batches:
    schema = trained.saved.schema
    lengths = _lengths_for_curriculum(data)
    if data.exact_words != schema.exact_words:  # an older run, which is resumed
        data = GraphQuestions(data.examples, keep=True, exact_words=schema.exact_words)
    looks = trained.saved.config.image_features != "none"
    batcher = Batcher(
        data, schema, pad_to, pictures_of(data) if looks else None, trained.saved.config.definite
    )
    if data.has_names and data.nodes.max() > min(LARGE_GRAPH, 2 * max(SMALL_GRAPH, data.nodes.min())):
        return Batches(batcher.in_parts, lengths, data.nodes, capturable=False)
    return Batches(batcher.with_targets, lengths, data.nodes)


def _has_shortcuts(config: PathConfig, progress: float) -> bool:
    return progress >= config.shortcuts_from


def _loss(trained: Trained, model: nn.Module, batch: _Part | list[_Part], stage: Stage) -> Tensor:
    if isinstance(batch, list):
        shares = [_loss(trained, model, part, stage) * len(part[0].words) for part in batch]
        return torch.stack(shares).sum() / sum(len(inputs.words) for inputs, _ in batch)
    inputs, targets = batch
    out = model(inputs, stage.choices)
    loss = -(out.prediction.likelihood(targets) + 1e-6).log().mean()
    loss = loss + (1 - stage.progress / _PENALTY_ENDS).clamp(min=0) * out.penalty
    if out.effort is None:
        return loss
    risen = ((stage.progress - _MOVE_COST_BEGINS) / _MOVE_COST_RISES_FOR).clamp(0, 1)
    return loss + risen * trained.saved.config.move_cost * out.effort


SOFT_PATHS = Family(
    name="soft-paths",
    config=SoftPathConfig,
    saved=Saved,
    preset=_preset,
    check=presets.check,
    read_training=_read_training,
    describe=_describe,
    model=lambda saved: SoftPathModel(saved.config, saved.schema),
    read=_read,
    batches=_batches,
    loss=_loss,
    scores=scoring.scores,
    answers=predict.predict,
    drawing=predict.explain,
    parameter_groups=SoftPathModel.parameter_groups,
    choices=_has_shortcuts,
    labels=fine_tuning.weight_labels,
    extended=_extended,
    concluded=_concluded,
    variants={TRIPLES: ON_TRIPLES},
)
