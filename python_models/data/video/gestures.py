"""The built-in video task. A figure makes one gesture in each clip, and every question needs their
order or their number. No sequence of gestures occurs in two splits."""

import itertools
from functools import cache
from random import Random

import numpy as np

from ...core.errors import InputError
from ...core.text import treebank_words
from ..splits import tenth_of
from .questions import Questions, VideoQuestion
from .subtitles import Cue

TASKS = ("open", "choice", "count")
GESTURES = ("jump", "spin", "wave", "bow", "clap")
_CLIPS = 5
_FRAMES = 4
_CHANNELS = 16
_SIDE = 2
_QUESTIONS_A_SEQUENCE = {"train": 24, "val": 6, "test": 6}
_SPLIT_OF_TENTH = {0: "val", 1: "test"}  # the other tenths of the sequences are for training
_KINDS = {"open": ["order", "count", "transition"], "choice": ["transition"], "count": ["count"]}  # by task
_TRIES = 8  # at a question that the sequence can answer
_NOISE = 0.5


def _ask(rng: Random, sequence: list[str], kind: str) -> tuple[str, str] | None:
    """A question and its answer; None where the sequence gives that kind of question no single answer."""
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
        if not 0 <= place + step < _CLIPS:
            return None
        return f"what does the figure do just {word} the {first}?", sequence[place + step]
    if sequence.count(second) != 1:
        return None
    return f"does the figure {second} before the {first}?", "yes" if sequence.index(second) < place else "no"


def _sequence(video: str) -> list[int]:
    """A video's name is a digit for each clip's gesture, then a number that gives it noise of its own."""
    return [int(digit) for digit in video.partition("-")[0]]


def _posed(question: VideoQuestion, answer: str, task: str, rng: Random) -> VideoQuestion:
    """With the answer in the form that the task's decoder takes."""
    if task == "choice":
        options = rng.sample(GESTURES, len(GESTURES))
        return question._replace(answer=options.index(answer), options=tuple((option,) for option in options))
    return question._replace(answer=int(answer) if task == "count" else answer)


def read(task: str, split: str) -> Questions:
    """Generates a split, the same each time."""
    if split not in _QUESTIONS_A_SEQUENCE:
        raise InputError(f"the built-in task's splits are train, val and test, not {split!r}")
    rng = Random(split)
    asked = list[VideoQuestion]()
    for digits in map("".join, itertools.product("01234", repeat=_CLIPS)):
        if _SPLIT_OF_TENTH.get(tenth_of(digits), "train") != split:
            continue
        sequence = [GESTURES[index] for index in _sequence(digits)]
        for kind in itertools.islice(itertools.cycle(_KINDS[task]), _QUESTIONS_A_SEQUENCE[split]):
            tries = (_ask(rng, sequence, kind) for _ in range(_TRIES))
            if found := next(filter(None, tries), None):
                text, answer = found
                video = f"{digits}-{len(asked)}"
                question = VideoQuestion(
                    str(len(asked)), video, video, treebank_words(text), None, group=kind
                )
                asked.append(_posed(question, answer, task, rng))
    return Questions(asked)


def narrate(video: str) -> list[Cue]:
    """Subtitles that name each gesture in turn."""
    return [Cue(clip, clip + 1, ("now", GESTURES[index])) for clip, index in enumerate(_sequence(video))]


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
