"""The record of soft paths on a knowledge graph."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ....core.errors import InputError
from ....core.family import Family, Preset, Trained
from ....core.settings import Settings
from ....core.text import PAD, UNKNOWN, normalize_value
from ....data import folders
from ....data.knowledge import questions
from ....data.knowledge.topics import TOPIC
from ....training.loading import evaluating
from ...hops.config import KnowledgeConfig
from ...hops.knowledge import KnowledgeModel
from ...schema import Schema
from ..fine_tuning import joined_schema
from ..singles import MOST_STUDIED, find_singles
from . import answering, explaining, lessons, scoring
from .wording import OTHER_TOPIC, RelationNames

_TRAINING = {
    "steps": 800,
    "batch_size": 32,
    "warmup_steps": 20,
    "decay_share": 0.33,
    "weight_decay": 0,
    "checkpoint_every": 400,
}


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration. It lists no nodes."""

    config: KnowledgeConfig
    schema: Schema
    outlines: dict[str, int]  # of the training questions, the commonest first, with how many had each
    majority: str
    truths: tuple[str, str]  # how the training answers say no and yes
    singles: list[str] = []  # see `find_singles`


def _preset(folder: Path | None, given: Mapping[str, Any], earlier: Any) -> Preset:
    if given.get("form", "hops") != "hops":
        raise InputError(f"form={given['form']} needs graphs in JSON; a file of triples takes form=hops")
    return Preset(folders.TRIPLES, msgspec.structs.asdict(earlier) if earlier else {}, _TRAINING)


def _check(config: KnowledgeConfig, dataset: str, given: Collection[str]) -> None:
    if unsuited := {"cuda_graphs", "pad_to"}.intersection(given):
        raise InputError(f"{min(unsuited)} does not suit a knowledge graph, whose batches vary in shape")


def _read(trained: Trained, folder: Path | None, split: str, settings: Settings) -> questions.Split:
    folders.require_dataset(trained.dataset, folders.recognize(folder, "graph"), folder)
    assert folder
    return questions.load(folder, split, settings.groups, settings.fraction)


def _read_training(
    folder: Path | None, config: object, settings: Settings, recipe: object
) -> lessons.Lessons:
    assert folder
    return lessons.lessons_of(questions.load(folder, settings.split, settings.groups, settings.fraction))


def _describe(config: KnowledgeConfig, data: lessons.Lessons) -> Saved:
    used = {word for one in data.usable for word in one.outline}
    words = sorted((used | RelationNames(data.relations).words) - {TOPIC})
    schema = Schema(
        [PAD, UNKNOWN, TOPIC, OTHER_TOPIC, *words], {}, [], data.relations, [], 1, exact_words=True
    )
    outlines = Counter(" ".join(one.outline) for one in data.usable)
    answers = Counter(answer for one in data.split.questions for answer in one.answers)
    said = {normalize_value(answer) for answer in answers}
    truths = ("false", "true") if {"false", "true"} <= said and "yes" not in said else ("no", "yes")
    return Saved(config, schema, dict(outlines.most_common()), answers.most_common(1)[0][0], truths)


def _extended(saved: Saved, earlier: Saved) -> Saved:
    outlines = Counter(saved.outlines) + Counter(earlier.outlines)
    schema = joined_schema(saved.schema, earlier.schema)
    return msgspec.structs.replace(saved, schema=schema, outlines=dict(outlines.most_common()))


def _concluded(trained: Trained, data: lessons.Lessons) -> Saved:
    """Records which descriptions in counts and yes-or-no questions always fitted one node."""
    asked = [one for one in data.split.questions if max(lessons.count_and_truth(one)) >= 0]
    asked = asked[:: 1 + len(asked) // MOST_STUDIED]
    with evaluating(trained.model):
        verdicts = answering.judge(trained, asked, [True] * len(asked), suggests=False)
    singles = find_singles(
        description
        for one, verdict in zip(asked, verdicts, strict=True)
        if scoring.hit_and_f1([str(verdict.answer.answer)], one)[0]  # or the model may have misread it
        for description in verdict.descriptions
    )
    return msgspec.structs.replace(trained.saved, singles=singles)


ON_TRIPLES = Family(
    name="soft-paths",
    config=KnowledgeConfig,
    saved=Saved,
    preset=_preset,
    check=_check,
    read_training=_read_training,
    describe=_describe,
    model=lambda saved: KnowledgeModel(saved.config, saved.schema),
    read=_read,
    batches=lessons.batches,
    loss=lessons.loss,
    scores=scoring.scores,
    answers=answering.predict,
    drawing=explaining.explain,
    parameter_groups=lambda model: [(list(model.parameters()), 1.0)],
    labels=KnowledgeModel.weight_labels,
    extended=_extended,
    concluded=_concluded,
)
