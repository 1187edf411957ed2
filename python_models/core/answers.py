"""What a user asks of a trained model, and what comes back."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from torch import Tensor

from .errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


T = TypeVar("T")
Decoder = Literal["open", "choice", "count"]  # the kinds of answer that a model may give


@dataclass(frozen=True)
class Query:
    """One question, with all that a model may need to answer it."""

    question: str
    scene: Path | Mapping[str, Any] | None = None  # a file, or what it would hold
    image: Path | None = None
    video: Path | None = None
    options: tuple[str, ...] = ()  # for multiple choice
    index: str | None = None  # which scene of a file that holds several
    frame: int | None = None  # COG's current frame; None is the last
    parse: str | None = None  # the question in Penn brackets, for GAP without a parser
    subtitles: Path | None = None
    motion: str | None = None  # `module:function`, the user's own motion backbone
    features: Path | None = None  # a data folder, whose feature files hold the image or video
    allow_unknown: bool = False


@dataclass(frozen=True)
class Answer:
    """A model's answer to one question.

    Attributes:
        answer: A word, one of the options, a count, or a point `(x, y)`. None for a refusal.
        probability: From 0 to 1. None for a refusal, and for a video model's count, which is a regression.
        warnings: The causes of a refusal, or the doubts that `allow_unknown` overruled.
        answers: Each answer that the model holds to be right, with its probability, best first. Only a
            model of one's own graphs gives more than one.
    """

    answer: str | int | tuple[float, float] | None
    probability: float | None
    warnings: tuple[str, ...] = ()
    answers: tuple[tuple[Any, float | None], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self.answer is not None and len(self.answers) <= 1:
            object.__setattr__(self, "answers", ((self.answer, self.probability),))

    def __str__(self) -> str:
        if self.answer is None:
            return ": ".join(["no answer", *self.warnings[:1]])
        if len(self.answers) > 1:
            return " | ".join(str(Answer(*one)) for one in self.answers)
        text = "({:.3f}, {:.3f})".format(*self.answer) if isinstance(self.answer, tuple) else str(self.answer)
        return text if self.probability is None else f"{text} ({self.probability:.0%})"


class Explanation(NamedTuple):
    """An answer, with a drawing of what it rests on."""

    answer: Answer
    figure: "Figure"
    details: dict[str, Any]  # the numbers behind the figure, as plain values


def require_finite(scores: Tensor) -> Tensor:
    """Refuses NaN, in which `argmax` would still find an answer. This waits for the device."""
    if not scores.isfinite().all():
        raise InputError("the model's output is not finite; its input may hold huge numbers, or NaN")
    return scores


def found_once(queries: Sequence[Query], find: Callable[[Query], T]) -> list[T]:
    """What each query is about. `find` is called once for each distinct scene, image or video."""
    found: dict[Hashable, T] = {}
    subjects = []
    for query in queries:
        scene = query.scene if isinstance(query.scene, Path) else id(query.scene)  # a mapping has no hash
        key = scene, query.index, query.image, query.video, query.subtitles, query.features, query.motion
        if key not in found:
            found[key] = find(query)
        subjects.append(found[key])
    return subjects
