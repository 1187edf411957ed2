"""What a video model's answer rests on, found by leaving out one part of the video at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .sources import Video

Score = Callable[[Video], Tensor]  # the model's scores for the question, `[1, answers]`


class Subset(NamedTuple):
    """Clips that the model relates together, counted from 0."""

    clips: list[int]
    effect: float


class Evidence(NamedTuple):
    """An effect is how far the answer's log-odds, or a count's unrounded value, fall without that part."""

    clips: list[float]
    subsets: list[Subset]  # of clips, as the model relates them
    cues: list[float]  # the lines of the subtitles


def _support(scores: Tensor, answer: int | None) -> Tensor:
    """Log-odds, as a probability near one would hardly move. A count has no `answer`."""
    if answer is None or scores.shape[1] == 1:
        return scores[:, 0]
    others = torch.cat([scores[:, :answer], scores[:, answer + 1 :]], 1)
    return scores[:, answer] - others.logsumexp(1)


def _without_clip(video: Video, clip: int) -> Video:
    """The mean of the other clips takes its place, which is nearer to what the model knows than a blank."""
    features = {kind: rows.astype("float32") for kind, rows in video.features.items()}
    for rows in features.values():
        rows[clip] = (rows.sum(0) - rows[clip]) / max(1, len(rows) - 1)
    return video._replace(features=features)


def _scores_without_subsets(sampler: Any, video: Video, score: Score) -> list[tuple[list[int], Tensor]]:
    """Each of the subsets that the model uses in evaluation, and the scores where it alone is empty."""
    subsets = sampler(torch.device("cpu"))
    clips = len(video.features["appearance"])
    found = []
    for size, draw in (subsets[0, :, :, 0] >= 0).nonzero().tolist():
        others = subsets.clone()
        others[0, size, draw] = -1
        with sampler.register_forward_hook(lambda _, __, drawn, others=others: others.to(drawn.device)):
            scores = score(video)
        members = [member for member in subsets[0, size, draw].tolist() if member >= 0]
        # Each sub-video relates the same subset of its own clips.
        left_out = [first + member for first in range(0, clips, sampler.n) for member in members]
        found.append((left_out, scores))
    return found


def weigh(model: Any, video: Video, answer: int | None, score: Score) -> Evidence:
    """`answer` is the column of the scores to explain, or None for a count."""
    whole = _support(score(video), answer).item()

    def effect(scores: Tensor) -> float:
        return whole - _support(scores, answer).item()

    clips = len(video.features["appearance"]) if video.features else 0
    cues = video.cues or []
    sampler = model.clip_sampler() if hasattr(model, "clip_sampler") else None  # a user's may lack it
    without_subsets = _scores_without_subsets(sampler, video, score) if sampler else []
    without_cues = (video._replace(cues=cues[:line] + cues[line + 1 :]) for line in range(len(cues)))
    return Evidence(
        clips=[effect(score(_without_clip(video, clip))) for clip in range(clips)],
        subsets=[Subset(members, effect(scores)) for members, scores in without_subsets],
        cues=[effect(score(changed)) for changed in without_cues],
    )
