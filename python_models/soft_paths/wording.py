"""Which runs of words training met, so that a question of unfamiliar wording gets a warning."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from .batches import Batcher

ADJECTIVE = "[adjective]"
_START = "<start>"
_END = "<end>"
_MOST_RUNS = 20_000  # beyond them, wording is too free for a new run to mean anything
Followers = dict[str, str]  # for each run of words, those that came next; both are joined by spaces


def word_classes(batcher: Batcher, text: int | None = None) -> tuple[list[str], np.ndarray]:
    """Names, and their numbers for the words of one text or of all. A label counts as its attribute."""
    schema = batcher.schema
    texts = batcher.data.texts
    names = [*schema.words, *(f"[{'_'.join(name.split())}]" for name in schema.labels)]
    classes = batcher.word[texts.items if text is None else texts.row(text)]
    if batcher.mentions:
        found = batcher.mentions.attribute
        attributes = found.items if text is None else np.array(found.row(text))
        classes = np.where(attributes >= 0, len(schema.words) + attributes, classes)
    return names, classes


def _outline(
    names: list[str], classes: np.ndarray, lengths: np.ndarray, parts_of_speech: Mapping[str, str]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Texts end to end, with each description as its last word's part of speech.

    "the big red cube" becomes "the [noun]", so a run of a few words spans a whole construction.
    Gives names, the number of each word that is left, and its place among `classes`.
    """
    parts = [parts_of_speech.get(name, name) for name in names]
    outline_names, numbers = np.unique(parts, return_inverse=True)
    is_adjective = np.array([part == ADJECTIVE for part in parts])[classes]
    description_goes_on = np.roll(np.array([name in parts_of_speech for name in names])[classes], -1)
    description_goes_on[np.cumsum(lengths) - 1] = False
    places = np.flatnonzero(~(is_adjective & description_goes_on))
    return outline_names.tolist(), numbers[classes[places]], places


def find_followers(batcher: Batcher, parts_of_speech: Mapping[str, str], context: int) -> Followers:
    """What came after each run of `context` words. Empty if the wording is too free."""
    lengths = batcher.data.texts.lengths
    names, outline, places = _outline(*word_classes(batcher), lengths, parts_of_speech)
    start = len(names)
    end = start + 1
    names += [_START, _END]
    # Each text is followed by its end, and by the starts that the next one begins with.
    joint = [end, *[start] * context]
    ends = np.searchsorted(places, np.cumsum(lengths))
    stream = np.insert(outline, np.repeat(ends, len(joint)), np.tile(joint, len(ends)))
    runs = np.lib.stride_tricks.sliding_window_view(np.roll(stream, context), context + 1)
    shape = (len(names),) * (context + 1)
    distinct = np.unique(np.ravel_multi_index(tuple(runs.T), shape))
    if len(distinct) > _MOST_RUNS:
        return {}
    followers = defaultdict(list)
    for *before, word in zip(*np.unravel_index(distinct, shape), strict=True):
        if word != start:
            followers[" ".join(names[number] for number in before)].append(names[word])
    return {run: " ".join(words) for run, words in followers.items()}


def first_novelty(
    batcher: Batcher,
    text: int,
    words: Sequence[str],
    followers: Followers,
    parts_of_speech: Mapping[str, str],
) -> str | None:
    """The first run of `words` that training did not have, as the end of "training had no question"."""
    if not followers:
        return None
    context = len(next(iter(followers)).split())
    names, numbers, places = _outline(*word_classes(batcher, text), np.array([len(words)]), parts_of_speech)
    outline = [*[_START] * context, *(names[number] for number in numbers), _END]
    ends = [*[0] * (context + 1), *(places + 1), len(words) + 1]  # of what each stands for, one place on
    for at in range(context, len(outline)):
        word = outline[at]
        within_a_label = word == outline[at - 1] and word.startswith("[") and not parts_of_speech
        if within_a_label or word in followers.get(" ".join(outline[at - context : at]), "").split():
            continue
        shown = " ".join([*words, "?"][ends[at - context] : ends[at + 1]])
        return f"beginning with {shown!r}" if outline[at - context] == _START else f"with {shown!r}"
    return None
