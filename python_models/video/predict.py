"""Answers one question about one video file."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from accelerate.utils import send_to_device

from ..data.text import question_words
from ..data.video import subtitles
from ..data.video.datasets import VideoSplit
from ..data.video.features import DATASETS
from ..data.video.questions import VideoQuestion
from ..data.vocabulary import refuse_unknown
from ..errors import InputError
from ..extraction.videos import DIFFERENCE, NO_MOTION, VideoExtractor, VideoRecipe
from .batches import VideoBatcher
from .task import Trained, best_answers


class _OneVideo:
    def __init__(self, name: str, features: np.ndarray) -> None:
        self.name, self.features, self.shape, self.recipe = name, features, features.shape, None

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        return self.features


def _extractor(trained: Trained, motion: str | None) -> VideoExtractor:
    if trained.saved.recipe is None:
        raise InputError(
            "the model's features did not come from `vrzoo extract`, so it cannot read a raw video"
        )
    recipe = msgspec.convert(trained.saved.recipe, VideoRecipe)
    if "motion" not in trained.saved.config.inputs:
        recipe = msgspec.structs.replace(recipe, motion=NO_MOTION)
    if recipe.motion not in (DIFFERENCE, NO_MOTION, motion):  # a file must not choose what code runs
        raise InputError(
            f"the model's motion features came from code; to run it, add --motion {recipe.motion}"
        )
    return VideoExtractor(recipe, next(trained.model.parameters()).device)


@torch.no_grad()
def ask(
    trained: Trained,
    video: Path,
    question: str,
    options: Sequence[str] = (),
    *,
    subtitle_file: Path | None = None,
    motion: str | None = None,
    allow_unknown: bool = False,
) -> tuple[str | int, float | None]:
    """The answer and its probability; a count has none."""
    model, config, schema = trained.model, trained.saved.config, trained.saved.schema
    if (schema.decoder == "choice") != bool(options):
        raise InputError(f"this model {'takes no' if options else 'chooses among'} --options")
    if "subtitles" in config.inputs and subtitle_file is None:
        raise InputError("this model reads subtitles; add --subtitles FILE.srt")
    sentences = [question_words(text, repr(text[:40])) for text in (question, *options)]
    if config.text == "lstm" and not allow_unknown:
        refuse_unknown("question", [word for words in sentences for word in words], schema.words)
    data = VideoSplit([VideoQuestion("", "", "", sentences[0], None, tuple(sentences[1:]))])
    if subtitle_file and "subtitles" in config.inputs:
        data.subtitles = {"": subtitles.read_srt(subtitle_file)}
    if "appearance" in config.inputs:
        found = _extractor(trained, motion)(video)
        data.features = {
            k: _OneVideo(str(video), found[v]) for k, v in DATASETS.items() if k in config.inputs
        }
    batch = VideoBatcher(data, config, schema)(np.arange(1))[0]
    scores = model(send_to_device(batch, next(model.parameters()).device))
    best = int(best_answers(schema.decoder, scores))
    if schema.decoder == "count":
        return best, None
    return (options or schema.answers)[best], float(scores[0].softmax(0)[best])
