"""The built-in video task. A figure makes one gesture in each clip, and every question needs their
order or their number. No sequence of gestures occurs in two splits."""

import itertools
from functools import cache
from random import Random

import numpy as np

from ...errors import InputError
from ..splits import tenth_of
from ..text import treebank_words
from .questions import Questions, VideoQuestion
from .subtitles import Cue

TASKS = ("open", "choice", "count")
GESTURES = ("jump", "spin", "wave", "bow", "clap")
_CLIPS = 5
_FRAMES = 4
_CHANNELS = 16
_SIDE = 2
_QUESTIONS_A_SEQUENCE = {"train": 24, "val": 6, "test": 6}
_NOISE = 0.5


def _ask(rng: Random, sequence: list[str], kind: str) -> tuple[str, str] | None:
    """None where the sequence gives that kind of question no single answer."""
    if kind == "count":
        counts = {gesture: sequence.count(gesture) for gesture in GESTURES if gesture in sequence}
        count = rng.choice(sorted(set(counts.values())))  # so that 1 is not the usual answer
        gesture = rng.choice([gesture for gesture in counts if counts[gesture] == count])
        return f"how many times does the figure {gesture}?", str(count)
    first, second = rng.sample(GESTURES, 2)
    word = rng.choice(("before", "after"))
    if sequence.count(first) != 1:
        return None
    place = sequence.index(first)
    step = 1 if word == "after" else -1
    if kind == "transition":
        inside = 0 <= place + step < _CLIPS
        return (
            (f"what does the figure do just {word} the {first}?", sequence[place + step]) if inside else None
        )
    if sequence.count(second) != 1:
        return None
    return f"does the figure {second} before the {first}?", "yes" if sequence.index(second) < place else "no"


def _sequence(video: str) -> list[int]:
    return [int(digit) for digit in video.partition("-")[0]]


def read(task: str, split: str) -> Questions:
    """Generates a split, the same each time."""
    if split not in _QUESTIONS_A_SEQUENCE:
        raise InputError(f"the built-in task's splits are train, val and test, not {split!r}")
    kinds = {"open": ["order", "count", "transition"], "choice": ["transition"], "count": ["count"]}[task]
    rng = Random(split)
    asked = list[VideoQuestion]()
    for digits in map("".join, itertools.product("01234", repeat=_CLIPS)):
        if {0: "val", 1: "test"}.get(tenth_of(digits), "train") != split:
            continue
        sequence = [GESTURES[index] for index in _sequence(digits)]
        for kind in itertools.islice(itertools.cycle(kinds), _QUESTIONS_A_SEQUENCE[split]):
            if not (found := next(filter(None, (_ask(rng, sequence, kind) for _ in range(8))), None)):
                continue
            video = f"{digits}-{len(asked)}"
            question = VideoQuestion(
                str(len(asked)), video, video, treebank_words(found[0]), found[1], group=kind
            )
            if task == "choice":
                options = rng.sample(GESTURES, len(GESTURES))
                question = question._replace(
                    answer=options.index(found[1]), options=tuple((o,) for o in options)
                )
            asked.append(question._replace(answer=int(found[1])) if task == "count" else question)
    return Questions(asked)


def narrate(video: str) -> list[Cue]:
    """Subtitles that name each gesture in turn."""
    return [Cue(i, i + 1, ("now", GESTURES[index])) for i, index in enumerate(_sequence(video))]


@cache
def _patterns(*shape: int) -> np.ndarray:
    return np.random.default_rng(len(shape)).standard_normal((len(GESTURES), *shape), np.float32)


class GestureFeatures:
    """A gesture's own pattern, under noise. In a frame, it fills one cell of the feature map."""

    def __init__(self, kind: str) -> None:
        self.name = f"the built-in {kind}"
        self.recipe = None
        self.of_motion = kind == "motion"
        self.shape = (_CLIPS, _CHANNELS) if self.of_motion else (_CLIPS, _FRAMES, _CHANNELS, _SIDE, _SIDE)

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        rng = np.random.default_rng(list(question.video.encode()))
        sequence = _sequence(question.video)
        features = _NOISE * rng.standard_normal(self.shape, np.float32)
        if self.of_motion:
            return features + _patterns(_CHANNELS)[sequence]
        row, column = rng.integers(_SIDE, size=2)
        features[..., row, column] += 2 * _patterns(_FRAMES, _CHANNELS)[sequence]
        return features
