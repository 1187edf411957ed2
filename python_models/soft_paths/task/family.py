"""Soft paths as the training loop and the commands see them."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from torch import Tensor, nn

from ...core import answers as queries
from ...core.errors import InputError, tell
from ...core.settings import Settings, with_overrides
from ...data.folders import TABLE
from ...data.graph import datasets, everyday
from ...data.graph.graphs import GENERATED, GraphQuestions
from ...training import task
from ...training.order import BatchOrder
from ...training.run import SHIPPED, Run, RunConfig
from ..answers import Targets
from ..config import UNUSED_SETTINGS, USUAL_FORM, Head, SoftPathConfig, preset
from ..inputs import GraphBatch
from ..model import SoftPathModel
from ..perception import image_in, pictures_of
from ..schema import MAX_RELATIONS, OTHER, Schema
from . import fine_tuning, grammar, predict
from .batches import Batcher
from .doubts import Experience
from .exam import Asked, Exam
from .mentions import own_schema
from .scoring import majority_answers, mark, mark_majority, summarize

_INHERITED = "<inherited>"  # among the overrides: the settings of the model that a run starts from
# As shares of training:
_PENALTY_ENDS = 0.8
# Earlier, no word would ever try a move. Later, only the moves that questions need are worth their cost.
_MOVE_COST_BEGINS = 0.1
_MOVE_COST_RISES_FOR = 0.4


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: SoftPathConfig
    schema: Schema
    majority: dict[str, str]
    experience: Experience = Experience()


def _with_todays_experience(saved: Saved, dataset: str) -> Saved:
    """Older CLEVR runs recorded no forms of questions. The shipped model's come from the same templates."""
    if dataset != "clevr" or saved.experience.forms or not grammar.suits(saved.schema):
        return saved
    shipped = task.read_details(Run(SHIPPED / "soft-paths-clevr").read_config(), Saved).experience
    experience = msgspec.structs.replace(saved.experience, followers={}, forms=shipped.forms)
    return msgspec.structs.replace(saved, experience=experience)


class Trained(task.Trained):
    family = "soft_paths"
    saved: Saved
    latest_exam: tuple[object, Exam] | None = None

    def __init__(self, config: RunConfig) -> None:
        self.dataset = config.dataset
        self.saved = _with_todays_experience(task.read_details(config, Saved), config.dataset)
        if self.saved.config.form == "steps" and "word_dropout" not in config.details["config"]:
            raise InputError(
                "this run has the word steps of an unreleased version, whose weights mean something else; "
                f"train it again with: {config.command}"
            )
        self.model = SoftPathModel(self.saved.config, self.saved.schema)

    def with_head(self, head: Head, data: GraphQuestions) -> "Trained":
        """The same guide and traveler before another head, which chooses among `data`'s answers."""
        other = copy.copy(self)
        config = msgspec.structs.replace(self.saved.config, heads=(head,))
        schema = msgspec.structs.replace(self.saved.schema, answers=sorted(data.answers))
        other.saved = Saved(config, schema, majority_answers(data))
        other.model = SoftPathModel(config, schema).eval()
        other.model.guide = self.model.guide
        other.model.traveler = self.model.traveler
        other.model.heads.adopt_gates(self.model.heads)
        other.model.to(next(self.model.parameters()).device)
        return other

    def batcher(self, data: GraphQuestions, pad_to: int = 1) -> Batcher:
        schema = self.saved.schema
        if data.exact_words != schema.exact_words:  # an older run, which is resumed
            data = GraphQuestions(data.examples, keep=True, exact_words=schema.exact_words)
        looks = self.saved.config.image_features != "none"
        return Batcher(data, schema, pad_to, pictures_of(data) if looks else None)

    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> GraphQuestions:
        self.check_dataset(datasets.recognize(folder), folder)
        return datasets.load(folder, split, settings.groups if settings else (), for_training=False)

    def _exam(self, data: GraphQuestions, allow_unknown: bool) -> Exam:
        """The latest is kept, as training validates on the same questions again and again."""
        key = data, allow_unknown, self.model
        if self.latest_exam is None or self.latest_exam[0] != key:
            asked = [
                Asked(scene, one, allow_unknown) for scene, questions in data.examples for one in questions
            ]
            exam = Exam(
                self.model, asked, self.saved.experience, lambda one: image_in(data.folder, one.scene.image)
            )
            self.latest_exam = key, exam
        return self.latest_exam[1]

    def evaluate(
        self, data: GraphQuestions, predictions: Path | None = None, allow_unknown: bool = False
    ) -> dict[str, Any]:
        if predictions:
            raise InputError("--predictions is for the video and image models")
        right, refused = mark(self._exam(data, allow_unknown))
        guessed = summarize(self.dataset, data, mark_majority(data, self.saved.majority))
        counts = {"count": len(data), "refused": refused}
        return {**summarize(self.dataset, data, right), **counts, "majority": guessed}

    def predict(self, asked: Sequence[queries.Query]) -> list[queries.Answer]:
        prepared = predict.prepare(self.model, self.dataset, asked)
        answers = predict.ask_each(self.model, prepared, self.saved.experience, explains=False)
        return [answer.plain() for answer in answers]

    def explain(self, query: queries.Query, against: task.Trained | None = None) -> queries.Explanation:
        from .drawing import draw  # Matplotlib is slow to import

        if against is not None:
            raise InputError("--against is for the image models")
        if not self.saved.config.follows_paths:
            raise InputError("this model is a baseline, which follows no path")
        (asked,) = predict.prepare(self.model, self.dataset, [query])
        (answer,) = predict.ask_each(self.model, [asked], self.saved.experience)
        details = {
            "gates": answer.choices,
            "paths": [{**route._asdict(), "mass": route.mass.tolist()} for route in answer.routes],
            "words": [{"word": word, "step": step or "skip"} for word, step in answer.word_steps],
        }
        details |= {"image": str(asked.image)} if asked.image else {}
        return queries.Explanation(answer.plain(), draw(asked, answer), details)

    def labels(self) -> task.Labels:
        return fine_tuning.weight_labels(self.model)


# Studies and baselines that these settings make are about the dataset's own questions.
_CHOSEN_QUESTIONS = {"groups", "question_only", "reasoning"}


def _with_inherited(dataset: str, given: dict[str, Any]) -> dict[str, Any]:
    """A model of another form, such as CLEVR's for one's own graphs, hands on only what its words mean."""
    overrides = dict(given)
    if (earlier := overrides.pop(_INHERITED, None)) is None:
        return overrides
    form = overrides.get("form", USUAL_FORM[TABLE] if dataset == TABLE else earlier.form)
    if form != earlier.form:
        return {"form": form, "word_dim": earlier.word_dim} | overrides
    return msgspec.structs.asdict(earlier) | {"shortcuts_from": 0, "everyday": 0} | overrides


def _lengths_for_curriculum(data: GraphQuestions) -> np.ndarray:
    """Everyday questions count as long ones. Met first, their "Is the…" would hide CLEVR's comparisons."""
    is_generated = data.group == data.groups.get(GENERATED, -1)
    if is_generated.all():
        return data.length
    return np.where(is_generated, int(np.quantile(data.length[~is_generated], 0.95)) + 1, data.length)


class Training(task.Training):
    @staticmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        dataset = datasets.recognize(folder)
        overrides = _with_inherited(dataset, overrides)
        changes, training = preset(dataset, str(overrides.get("form", USUAL_FORM.get(dataset, "slots"))))
        if dataset == "clevr" and changes["form"] == "steps" and not overrides.keys() & _CHOSEN_QUESTIONS:
            changes["everyday"] = 2  # CLEVR never asks "Is the cube red?"
        config, settings = with_overrides(overrides, SoftPathConfig(**changes), Settings(**training))
        if config.everyday and dataset != "clevr":
            raise InputError(f"everyday questions are generated for CLEVR's scenes, not for {dataset}")
        if ("choice" in config.heads) != (dataset == "ai2d"):
            other = "a table's options need no head" if dataset == TABLE else f"{dataset} has no options"
            raise InputError(
                "AI2D needs heads=choice" if dataset == "ai2d" else f"heads=choice is for AI2D; {other}"
            )
        return dataset, config, settings

    @staticmethod
    def unused_settings(config: SoftPathConfig) -> tuple[str, set[str]]:
        return f"form={config.form}", UNUSED_SETTINGS[config.form]

    @staticmethod
    def read(
        folder: Path | None, dataset: str, config: SoftPathConfig, settings: Settings, recipe: Any = None
    ) -> GraphQuestions:
        return datasets.load(folder, settings.split, settings.groups, settings.fraction, config.everyday)

    @staticmethod
    def describe(config: SoftPathConfig, data: GraphQuestions) -> Saved:
        schema = own_schema(data) if data.has_names else Schema.of(data)
        if OTHER in schema.relations:
            tell(
                f"The {MAX_RELATIONS - 1} most frequent relations get a flag each, and the others share one."
            )
        if schema.labels and config.form != "hops" and config.follows_paths:
            tell(
                f"form={config.form} suits questions like CLEVR's, whose anchor follows its relation; "
                "on other wording the default form=hops learns far better."
            )
        if config.everyday:
            known = set(schema.words)
            synonyms = {
                word: usual
                for word, usual in everyday.SYNONYMS.items()
                if usual in known and word not in known
            }
            schema = msgspec.structs.replace(schema, synonyms=synonyms)
        return Saved(config, schema, majority_answers(data), Experience.of(Batcher(data, schema)))

    @staticmethod
    def inherited(config: SoftPathConfig) -> dict[str, Any]:
        return {_INHERITED: config}  # what carries over depends on the new data, so `plan` decides

    @staticmethod
    def extended(saved: Saved, earlier: Saved) -> Saved:
        schema = fine_tuning.joined_schema(saved.schema, earlier.schema)
        return msgspec.structs.replace(
            saved, schema=schema, experience=saved.experience.joined(earlier.experience)
        )

    def __init__(self, trained: Trained, data: GraphQuestions, settings: Settings) -> None:
        self.trained = trained
        self.batcher = trained.batcher(data, settings.pad_to).with_targets
        self.order = BatchOrder(settings, _lengths_for_curriculum(data), data.nodes)
        self.shortcuts = True

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return self.trained.model.parameter_groups()

    def enter(self, progress: float) -> bool:
        self.shortcuts = progress >= self.trained.saved.config.shortcuts_from
        return self.shortcuts

    def loss(self, model: nn.Module, batch: tuple[GraphBatch, Targets], progress: Tensor) -> Tensor:
        out = model(batch[0], self.shortcuts)
        loss = -(out.prediction.likelihood(batch[1]) + 1e-6).log().mean()
        loss = loss + (1 - progress / _PENALTY_ENDS).clamp(min=0) * out.penalty
        if out.effort is None:
            return loss
        risen = ((progress - _MOVE_COST_BEGINS) / _MOVE_COST_RISES_FOR).clamp(0, 1)
        return loss + risen * self.trained.saved.config.move_cost * out.effort
