"""A trained model that answers questions, and draws what its answers rest on."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, overload

from torch import nn
from tqdm import tqdm
from typing_extensions import Unpack

from ..core.answers import Answer, Explanation, Query
from ..core.errors import InputError, NeverMet, refusing_file_errors, warn
from ..core.family import Trained
from ..data.io.question_tables import Row, read_questions
from ..data.io.text import reading_as
from ..data.io.triples import find_shared_graph
from ..training.loading import evaluating

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]
Scene = PathLike | Mapping[str, Any]
_BATCH_SIZE = 64
_FIELD_OF_COLUMN = {"graph": "scene", "image": "image", "video": "video"}


class Context(TypedDict, total=False):
    """What a question is about, and how to read it. With a list of questions, each may be a list too."""

    scene: Scene | Sequence[Scene] | None
    image: PathLike | Sequence[PathLike] | None
    video: PathLike | Sequence[PathLike] | None
    options: Sequence[str] | Sequence[Sequence[str]] | None
    index: int | str | Sequence[int | str] | None
    frame: int | Sequence[int] | None
    parse: str | Sequence[str] | None
    subtitles: PathLike | Sequence[PathLike] | None
    motion: str | None
    allow_unknown: bool
    encoding: str | None


class Predictor:
    """What `load` and `train` give.

    Attributes:
        metrics: From `train`: the step, loss and validation scores of the weights that were kept.
    """

    def __init__(self, trained: Trained, features: Path | None = None) -> None:
        self._trained = trained
        self._features = features
        self.metrics: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<Predictor: {self._trained.family.name} on {self._trained.dataset or 'unknown data'}>"

    @property
    def module(self) -> nn.Module:
        """The model itself. Changes to its weights or its device show in later answers."""
        return self._trained.model

    @overload
    def predict(self, question: str, **context: Unpack[Context]) -> Answer: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, question: Sequence[str], **context: Unpack[Context]) -> list[Answer]: ...

    def predict(self, question: str | Sequence[str], **context: Unpack[Context]) -> Answer | list[Answer]:
        """Answers a question, or a list of them in batches.

        With a list of questions, each keyword takes one value for all, or a list with one for each.

        Args:
            scene: A graph or scene file, or a dict of what it would hold. For a model of a knowledge graph,
                it is by default the `graph.tsv` of the `data` that `load` or `train` was given.
            image, video: A file; or an id in the feature files of the `data` that `load` was given.
            options: For multiple choice.
            index: Which scene of a file that holds several. By default, the first.
            frame: COG's current frame, from 0. By default, the last.
            parse: The question in Penn brackets, for GAP without a parser.
            subtitles: The video's SubRip file.
            motion: `module:function`, if the model's motion features came from your own code.
            allow_unknown: Gives a guess with a warning, where the question would be refused.
            encoding: That of the text files which are not UTF-8 or UTF-16, such as `windows-1252`.

        Returns:
            For a question that the model cannot read, or that fits no one thing in the scene, an `Answer`
            whose `answer` is None and whose `warnings` give the cause.

        Raises:
            InputError: If an input is missing or damaged, or has words that the model never met.
        """
        queries = self._queries(question, context)
        with reading_as(context.get("encoding")):
            if isinstance(question, str):
                return self._answer(queries, [""])[0]
            return self._answer(queries, [f"question {number}: " for number in range(1, len(queries) + 1)])

    @refusing_file_errors()
    def predict_table(self, table: PathLike, **context: Unpack[Context]) -> list[tuple[str, Answer]]:
        """Each question of a `.csv`, `.tsv` or `.jsonl` file, with its answer.

        The columns are those of your own data, and need no `answer`. `context` supplies what a row lacks.
        A row that cannot be answered gets an `Answer` of None with the cause, and stops no other.
        """
        with reading_as(context.get("encoding")):
            return self._answer_rows(read_questions(Path(table)), Path(table).parent, context)

    def _answer_rows(
        self, rows: list[Row], folder: Path, context: Mapping[str, Any]
    ) -> list[tuple[str, Answer]]:
        if context.get("scene") is None and (shared := find_shared_graph(folder)):
            context = {**context, "scene": shared}
        queries = []
        for row, query in zip(rows, self._queries([row.question for row in rows], context), strict=True):
            own: dict[str, Any] = {"options": row.options} if row.options else {}
            if row.kind and row.path:
                own[_FIELD_OF_COLUMN[row.kind]] = row.path
            queries.append(dataclasses.replace(query, **own))
        answers = self._answer(queries, [f"{row.where}: " for row in rows], goes_on=True)
        return [(row.question, answer) for row, answer in zip(rows, answers, strict=True)]

    @overload
    def explain(  # type: ignore[overload-overlap]
        self, question: str, *, against: "Predictor | None" = None, **context: Unpack[Context]
    ) -> "Figure": ...

    @overload
    def explain(
        self, question: Sequence[str], *, against: "Predictor | None" = None, **context: Unpack[Context]
    ) -> "list[Figure]": ...

    def explain(
        self, question: str | Sequence[str], *, against: "Predictor | None" = None, **context: Unpack[Context]
    ) -> "Figure | list[Figure]":
        """Takes what `predict` takes, and draws the paths, attention or clips behind each answer.

        `against` is another image model, to draw beside this one.
        """
        with reading_as(context.get("encoding")):
            figures = [self._explain(query, against).figure for query in self._queries(question, context)]
        return figures[0] if isinstance(question, str) else figures

    def explanation(
        self, question: str, *, against: "Predictor | None" = None, **context: Unpack[Context]
    ) -> Explanation:
        """The `figure` of `explain`, with the `answer` and the `details` that it shows, as numbers."""
        with reading_as(context.get("encoding")):
            return self._explain(self._queries(question, context)[0], against)

    def _queries(self, question: str | Sequence[str], context: Mapping[str, Any]) -> list[Query]:
        if unknown := context.keys() - Context.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        questions = list(question) if _is_list(question) else [question]
        given = {name: value for name, value in context.items() if name != "encoding"}
        columns = {name: _for_each(name, value, len(questions)) for name, value in given.items()}
        return [
            _query(text, self._features, **{name: values[number] for name, values in columns.items()})
            for number, text in enumerate(questions)
        ]

    @refusing_file_errors()
    def _answer(self, queries: list[Query], places: list[str], goes_on: bool = False) -> list[Answer]:
        """A message about a query begins with its place. With `goes_on`, a query's fault is its answer."""
        outcomes: list[Answer | InputError] = []
        starts = range(0, len(queries), _BATCH_SIZE)
        with evaluating(self.module):
            is_short = len(starts) <= 1
            for first in tqdm(starts, "answering", leave=False, disable=is_short or None):
                for outcome in self._outcomes(queries[first : first + _BATCH_SIZE]):
                    if isinstance(outcome, InputError) and not goes_on:
                        raise InputError(f"{places[len(outcomes)]}{outcome}") from outcome
                    outcomes.append(outcome)
        # A fault that every row has, such as a missing --scene, is the call's.
        if outcomes and all(
            isinstance(one, InputError) and not isinstance(one, NeverMet) for one in outcomes
        ):
            raise InputError(f"{places[0]}{outcomes[0]}")
        answers = [one if isinstance(one, Answer) else Answer(None, None, (str(one),)) for one in outcomes]
        for answer, place in zip(answers, places, strict=True):
            _report(answer, place)
        return answers

    def _outcomes(self, queries: list[Query]) -> Iterator[Answer | InputError]:
        """A batch with a fault is halved, until the queries at fault stand alone."""
        try:
            yield from self._trained.family.answers(self._trained, queries)
        except InputError as error:
            if len(queries) == 1:
                yield error
            else:
                yield from self._outcomes(queries[: len(queries) // 2])
                yield from self._outcomes(queries[len(queries) // 2 :])

    @refusing_file_errors()
    def _explain(self, query: Query, against: "Predictor | None") -> Explanation:
        with evaluating(self.module):
            explanation = self._trained.family.drawing(
                self._trained, query, against._trained if against else None
            )
        _report(explanation.answer, "")
        return explanation


def _report(answer: Answer, place: str) -> None:
    if answer.probability is not None and not math.isfinite(answer.probability):
        raise InputError(f"{place}the model's output is not finite; its input may hold huge numbers")
    for doubt in answer.warnings:
        warn(place + doubt)


def _is_list(value: Any) -> bool:
    """Whether it holds several values, as an array, a table's column or a generator does too."""
    return hasattr(value, "__iter__") and not isinstance(value, str | bytes | Mapping)


def _for_each(name: str, value: Any, count: int) -> list[Any]:
    """A keyword's value for each of `count` questions. One flat list of options is for all."""
    if not _is_list(value):
        return [value] * count
    values = list(value)
    if name == "options" and not any(map(_is_list, values)):
        return [values] * count
    if len(values) != count:
        raise InputError(f"{name} has {len(values):,} entries, for {count:,} questions")
    return values


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeError:
        raise InputError(f"{name} {value!a} is not valid UTF-8; check your terminal's encoding") from None
    return value


def optional_path(value: Any, name: str) -> Path | None:
    if value is not None and not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path, not {type(value).__name__}")
    return None if value is None else Path(value)


def _query(question: Any, features: Path | None, **given: Any) -> Query:
    given = {name: value for name, value in given.items() if value is not None}
    for name in given.keys() & {"scene", "image", "video", "subtitles"}:
        if name != "scene" or not isinstance(given[name], Mapping):
            is_id = isinstance(given[name], int)
            given[name] = optional_path(str(given[name]) if is_id else given[name], name)
    if "options" in given:
        if not _is_list(given["options"]):
            raise InputError("options must be a list of texts")
        given["options"] = tuple(_text(option, "an option") for option in given["options"])
    if "index" in given:
        given["index"] = str(given["index"])
    return Query(_text(question, "the question"), features=features, **given)
