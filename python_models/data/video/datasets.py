"""Joins a split of video questions to its features and subtitles."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...core.digests import digest, feature_digests
from ...core.errors import InputError, MissingSplit
from .. import folders
from ..io.files import find_files
from ..io.recipes import recipe_differences
from ..splits import chosen_places, split_name
from . import gestures, msvd, next_qa, pickled, subtitles, svqa, table, tgif, tvqa
from .features import DATASETS, Features, open_features
from .questions import Questions, VideoQuestion
from .subtitles import Cue

BUILT_IN = folders.BUILT_IN["video"]
_READERS = {
    "tgif-qa": tgif.read,
    "tvqa": tvqa.read,
    folders.MSVD: msvd.read,
    folders.NEXT_QA: next_qa.read,
    folders.SVQA: svqa.read,
}


@dataclass
class VideoSplit:
    """A split's questions, with all that a model reads for them."""

    questions: list[VideoQuestion]
    features: dict[str, Features] = field(default_factory=dict)  # "appearance", "motion"
    subtitles: dict[str, list[Cue]] | None = None
    word_vectors: dict[str, np.ndarray] = field(default_factory=dict)
    video_digests: dict[str, str] = field(default_factory=dict)  # where the features follow from the files

    def fingerprint(self) -> dict[str, str]:
        """Checksums of the content, which are the same for a copy of the data."""
        contents = [
            (asked.video, asked.words, asked.options, asked.answer, asked.span) for asked in self.questions
        ]
        found = {"questions": digest(contents)}
        for kind in self.features:
            found |= self._feature_digests(kind)
        if self.subtitles is not None:
            found["subtitles"] = digest(self.subtitles)
        return found

    def _feature_digests(self, kind: str) -> dict[str, str]:
        about = {question.video: question for question in self.questions}
        videos = sorted(about)
        if self.video_digests:  # another machine extracts slightly other numbers
            return {kind: digest([self.video_digests[video] for video in videos])}
        features = self.features[kind]
        return feature_digests(kind, videos, lambda video: digest(features(about[video])))


def _choose_task(wanted: str, offered: Sequence[str], where: object) -> str:
    """The wanted task, or else the only one. It is empty for a dataset that has no tasks."""
    if wanted in offered:
        return wanted
    if not wanted and len(offered) <= 1:
        return offered[0] if offered else ""
    problem = f"has no task {wanted!r}" if wanted else "has several tasks"
    advice = f"; choose with --set task={'|'.join(offered)}" if offered else ""
    raise InputError(f"{where} {problem}{advice}")


def _tgif_tasks(folder: Path, for_training: bool) -> list[str]:
    """Those that the folder has files for. A task that has only test files cannot be meant for training."""
    names = [path.name.lower() for path in find_files(folder, folders.TGIF_FILES)]
    if for_training:
        names = [name for name in names if "train" in name] or names
    return [task for task in tgif.TASKS if any(f"_{task}_" in name for name in names)]


def recognize(folder: Path | None, task: str = "") -> tuple[str, str]:
    """The dataset, and which of its tasks if it has several."""
    dataset = folders.recognize(folder, "video")
    if folder is None:
        return dataset, _choose_task(task or "open", gestures.TASKS, "the built-in task")
    offered = _tgif_tasks(folder, for_training=not task) if dataset == "tgif-qa" else []
    return dataset, _choose_task(task, offered, folder)


def _read_benchmark(folder: Path, dataset: str, task: str, split: str) -> Questions:
    """The authors' pickles come first, so that their division of TGIF-QA is kept."""
    try:
        return pickled.read(folder, task, split)
    except MissingSplit:
        other_part = {"train": "val", "val": "train"}.get(split)
        if dataset == "tgif-qa" and other_part and pickled.find(folder, task, other_part):
            raise  # our division of the raw table would overlap theirs
    return _READERS[dataset](folder, task, split)


def require_agreement(features: dict[str, Features]) -> None:
    if len(features) < 2:
        return
    appearance = features["appearance"]
    motion = features["motion"]
    if appearance.shape[0] != motion.shape[0]:
        raise InputError(
            f"{appearance.name} has {appearance.shape[0]} clips but {motion.name} has {motion.shape[0]} clips"
        )
    if appearance.recipe and motion.recipe:
        differences = recipe_differences(appearance.recipe, motion.recipe, ignored=("motion", "maps"))
        if differences:
            raise InputError(f"{motion.name} differs from {appearance.name}: its {'; '.join(differences)}")


def load(
    folder: Path | None,
    task: str,
    split: str,
    inputs: Collection[str],
    groups: Collection[str] = (),
    fraction: float = 1.0,
    for_training: bool = False,
) -> VideoSplit:
    """`inputs` are those that the model reads: `appearance`, `motion` and `subtitles`.

    A table of the user's comes without features, as they may have to be made.
    Training needs each of the `groups`.
    """
    dataset, task = recognize(folder, task)
    if folder is None:
        found = gestures.read(task, split)
    elif dataset == folders.TABLE:
        found = table.read(folder, split)
    else:
        found = _read_benchmark(folder, dataset, task, split)
    kept = chosen_places(found.asked, groups, fraction, for_training, split_name(folder, split))
    questions = [found.asked[place] for place in kept]

    data = VideoSplit(questions, word_vectors=found.word_vectors or {})
    if "subtitles" in inputs and folder is None:
        data.subtitles = {question.video: gestures.narrate(question.video) for question in questions}
    elif "subtitles" in inputs and folder:
        data.subtitles = subtitles.read(folder, questions)
    kinds = [kind for kind in DATASETS if kind in inputs]
    if folder is None:
        data.features = {kind: gestures.GestureFeatures(kind) for kind in kinds}
    elif dataset != folders.TABLE:
        data.features = {kind: open_features(folder, task, kind, questions, split) for kind in kinds}
    require_agreement(data.features)
    return data
