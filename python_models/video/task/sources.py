"""Finds the features and subtitles of the video that a query names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ...core.answers import Query
from ...core.errors import InputError
from ...core.family import Trained
from ...data.folders import BUILT_IN, TABLE
from ...data.video import gestures, subtitles, table
from ...data.video.features import DATASETS, Features, open_features
from ...data.video.questions import VideoQuestion
from ...data.video.subtitles import Cue
from ...features.folders import kept_extractor
from ...features.recipes import NO_MOTION, to_recipe
from ...training.text_tasks import require_same_recipe


class Video(NamedTuple):
    """All that a model reads of one video, and what a figure can show of it."""

    name: str
    features: Mapping[str, np.ndarray]  # of the kinds that the model reads
    cues: list[Cue] | None = None
    file: Path | None = None  # if the features were extracted from it
    captions: tuple[str, ...] = ()  # what happens in each clip, where that is known


def _about(name: str) -> VideoQuestion:
    """The readers find a video by a question about it."""
    return VideoQuestion("", name, name, (), None)


class VideoSource:
    """Gets features in the way that a model's training did."""

    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        self.saved = trained.saved
        self.dataset = trained.dataset
        self.kinds = [kind for kind in DATASETS if kind in self.saved.config.inputs]

    def find(self, query: Query) -> Video:
        """From the built-in task, the feature files of `query.features`, or the backbone."""
        if not self.saved.config.inputs:
            return Video("", {})
        if self.dataset == BUILT_IN["video"]:
            return self._gestures(query)
        cues = self._cues(query) if "subtitles" in self.saved.config.inputs else None
        if not self.kinds:
            return Video(str(query.subtitles or query.video), {}, cues)
        if query.video is None:
            raise InputError("this model needs a --video")
        if query.features and (self.saved.recipe is None or not query.video.is_file()):
            return Video(query.video.name, self._stored(query.features, query.video), cues)
        found = self._extractor(query.motion)(query.video)
        return Video(
            str(query.video), {kind: found[DATASETS[kind]] for kind in self.kinds}, cues, query.video
        )

    def require_own_recipe(self, features: Features) -> None:
        """A model that reads no motion does not mind how that was made."""
        ignored = () if "motion" in self.kinds else ("motion",)
        require_same_recipe(self.saved.recipe, features.recipe, features.name, ignored)

    def key_frames(self, file: Path) -> np.ndarray:
        """The middle frame of each clip."""
        from ...features.videos import read_clips  # transformers is slow to import

        clips, frames = self.saved.schema.appearance[:2]
        pictures, places = read_clips(file, clips, frames)
        return pictures[places[:, frames // 2]]

    def _gestures(self, query: Query) -> Video:
        """A video of the built-in task is named by its five gestures."""
        names = tuple(query.video.name.split("-")) if query.video else gestures.GESTURES
        if len(names) != len(gestures.GESTURES) or not set(names) <= set(gestures.GESTURES):
            raise InputError(
                "the model was trained on the built-in task, so --video is five of its gestures, "
                f"such as {'-'.join(gestures.GESTURES)}"
            )
        digits = "".join(str(gestures.GESTURES.index(name)) for name in names)
        features = {kind: gestures.GestureFeatures(kind)(_about(digits)) for kind in self.kinds}
        cues = gestures.narrate(digits) if "subtitles" in self.saved.config.inputs else None
        return Video("-".join(names), features, cues, captions=names)

    def _cues(self, query: Query) -> list[Cue]:
        if query.subtitles:
            return subtitles.read_srt(query.subtitles)
        if query.features and query.video:
            return subtitles.read(query.features, [_about(query.video.stem)])[query.video.stem]
        raise InputError("this model reads subtitles; add --subtitles FILE.srt")

    def _stored(self, folder: Path, video: Path) -> dict[str, np.ndarray]:
        found = {}
        question = _about(str(video) if self.dataset == TABLE else video.stem)
        for kind in self.kinds:
            if self.dataset == TABLE:
                features = table.find_stored(folder, kind, video)
            else:
                features = open_features(folder, self.saved.config.task, kind, [question])
            self.require_own_recipe(features)
            found[kind] = features(question)
        return found

    def _extractor(self, motion: str | None) -> Any:
        if self.saved.recipe is None:
            raise InputError(
                "the model's features did not come from `vrzoo extract`, so it cannot read a raw video; "
                "give the folder of its feature files as --data, and the video's id there as --video"
            )
        recipe: Any = to_recipe("video", self.saved.recipe, "the model's recipe")
        if "motion" not in self.kinds:
            recipe = msgspec.structs.replace(recipe, motion=NO_MOTION)
        if recipe.runs_code and recipe.motion != motion:  # a file must not choose what code runs
            raise InputError(
                f"the model's motion features came from code; to run it, add --motion {recipe.motion}"
            )
        return kept_extractor(self.trained, recipe)
