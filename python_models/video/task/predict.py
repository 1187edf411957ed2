"""Answers typed questions about videos, and explains an answer."""

from collections.abc import Sequence

import numpy as np
from accelerate.utils import send_to_device
from torch import Tensor

from ...core.answers import Answer, Decoder, Explanation, Query, found_once, require_finite
from ...core.errors import InputError
from ...core.family import Trained
from ...data.video.datasets import VideoSplit
from ...data.video.questions import COUNT_RANGE, VideoQuestion
from ...features.sentences import Wording, overruled, read_wording
from .batches import VideoBatcher, too_long_subtitles
from .evidence import weigh
from .sources import Video, VideoSource


class _HeldFeatures:
    """One kind of the features of videos in memory. A question's `video` is its place among them."""

    recipe = None

    def __init__(self, kind: str, videos: Sequence[Video], expected: tuple[int, ...]) -> None:
        self.rows = [video.features[kind] for video in videos]
        # The batcher checks one name and shape, so a video that does not fit must be the one to give them.
        shown = next((video for video in videos if video.features[kind].shape != expected), videos[0])
        self.name = shown.name
        self.shape = shown.features[kind].shape

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        return self.rows[int(question.video)]


def best_answers(decoder: Decoder, scores: Tensor) -> list[int]:
    """A class, an option or a count for each row."""
    require_finite(scores)
    best = scores[:, 0].round().clamp(*COUNT_RANGE).long() if decoder == "count" else scores.argmax(1)
    return best.tolist()


def _as_split(trained: Trained, wordings: Sequence[Wording], videos: Sequence[Video]) -> VideoSplit:
    schema = trained.saved.schema
    questions = [
        VideoQuestion(str(place), str(place), str(place), wording.question, None, wording.options)
        for place, wording in enumerate(wordings)
    ]
    data = VideoSplit(questions)
    data.features = {kind: _HeldFeatures(kind, videos, getattr(schema, kind)) for kind in videos[0].features}
    if videos[0].cues is not None:
        data.subtitles = {str(place): video.cues or [] for place, video in enumerate(videos)}
    return data


def _with_subtitles_checked(trained: Trained, query: Query, video: Video, wording: Wording) -> Wording:
    """Refuses subtitles that are too long, unless the query allows a guess."""
    (doubt,) = too_long_subtitles(_as_split(trained, [wording], [video]), trained.saved.config)
    return wording._replace(warnings=(*wording.warnings, *overruled(doubt, query)))


def _scores(trained: Trained, wordings: Sequence[Wording], videos: Sequence[Video]) -> Tensor:
    batcher = VideoBatcher(_as_split(trained, wordings, videos), trained.saved.config, trained.saved.schema)
    batch, _ = batcher(np.arange(len(wordings)))
    return require_finite(trained.model(send_to_device(batch, trained.device)).float().cpu())


def _answers(
    trained: Trained, queries: Sequence[Query], wordings: Sequence[Wording], scores: Tensor
) -> list[Answer]:
    schema = trained.saved.schema
    numbers = best_answers(schema.decoder, scores)
    if schema.decoder == "count":
        return [
            Answer(count, None, wording.warnings) for count, wording in zip(numbers, wordings, strict=True)
        ]
    rows = zip(queries, wordings, numbers, scores.softmax(1), strict=True)
    return [
        Answer((query.options or schema.answers)[best], float(chances[best]), wording.warnings)
        for query, wording, best, chances in rows
    ]


def predict(trained: Trained, queries: Sequence[Query]) -> list[Answer]:
    """One forward pass for all queries. Each distinct video is read once."""
    wordings = [read_wording(query, trained) for query in queries]
    watched = found_once(queries, VideoSource(trained).find)
    wordings = [
        _with_subtitles_checked(trained, *own) for own in zip(queries, watched, wordings, strict=True)
    ]
    return _answers(trained, queries, wordings, _scores(trained, wordings, watched))


def explain(trained: Trained, query: Query, against: Trained | None) -> Explanation:
    """Draws the clips, subsets of clips and subtitles that the answer rests on."""
    from . import drawing  # Matplotlib is slow to import

    if against is not None:
        raise InputError("--against compares the attention of two image models, and this is a video model")
    wording = read_wording(query, trained)
    video = VideoSource(trained).find(query)
    if not video.features and not video.cues:
        raise InputError("this answer rests on the question alone, so there is nothing to draw")
    wording = _with_subtitles_checked(trained, query, video, wording)
    scores = _scores(trained, [wording], [video])
    (answer,) = _answers(trained, [query], [wording], scores)
    number = None if answer.probability is None else int(scores.argmax())
    evidence = weigh(trained.model, video, number, lambda changed: _scores(trained, [wording], [changed]))
    frames = VideoSource(trained).key_frames(video.file) if video.file else None
    details = {
        "clips": evidence.clips,
        "subsets": [subset._asdict() for subset in evidence.subsets],
        "subtitles": evidence.cues,
    }
    return Explanation(answer, drawing.draw(query.question, answer, video, frames, evidence), details)
