"""Answer a typed question about a scene, an image or a video."""

import argparse
import importlib
import json
from pathlib import Path
from typing import Any

from .. import families
from ..data.graph import shapes
from ..data.graph.datasets import BUILT_IN
from ..data.graph.graphs import Question
from ..data.graph.scene_files import ChosenScene, read_scene
from ..data.image.scenes import record_regions, scene_regions
from ..errors import InputError
from ..image import predict as image_predict
from ..soft_paths import predict as path_predict


def add_question_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, or a shipped model's name")
    add("--question", required=True, metavar="TEXT")
    add("--scene", type=Path, metavar="FILE", help="one scene, or the dataset's file of scenes")
    add("--index", metavar="ID", help="which scene of the file (default: the first)")
    add("--frame", type=int, metavar="N", help="COG's current frame, from 0 (default: the last)")
    add("--image", type=Path, metavar="FILE")
    add("--parse", metavar="TREE", help="the question in Penn brackets, for GAP without a parser")
    add("--options", nargs="+", default=[], metavar="TEXT", help="for multiple choice")
    add("--allow-unknown", action="store_true", help="skip words that the model never met")
    add("--json", action="store_true", help="print one JSON object")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_question_arguments(parser)
    add = parser.add_argument
    add("--video", type=Path, metavar="FILE")
    add("--subtitles", type=Path, metavar="FILE", help="the video's, in SubRip's format")
    add("--motion", metavar="MODULE:FUNCTION", help="your own motion backbone, if `extract` used one")


def choose_scene(trained: Any, options: argparse.Namespace) -> ChosenScene:
    if options.scene:
        return read_scene(trained.dataset, options.scene, options.index)
    if trained.dataset != BUILT_IN:
        raise InputError(f"{options.run} needs a --scene in {trained.dataset.upper()}'s format")
    return ChosenScene(next(shapes.generate("val"))[0])


def follow_paths(trained: Any, options: argparse.Namespace) -> tuple[ChosenScene, int, path_predict.Answer]:
    chosen = choose_scene(trained, options)
    frame = chosen.frames - 1 if options.frame is None else options.frame
    if not 0 <= frame < chosen.frames:
        raise InputError(f"--frame must be from 0 to {chosen.frames - 1}, not {frame}")
    question = Question(options.question, frame=frame, options=options.options)
    return chosen, frame, path_predict.ask(trained.model, chosen.scene, question, options.allow_unknown)


def look_at_image(
    trained: Any, options: argparse.Namespace
) -> tuple[ChosenScene | None, image_predict.Answer]:
    chosen = choose_scene(trained, options) if trained.saved.from_scenes else None
    if chosen and chosen.record and trained.dataset != BUILT_IN:
        regions = record_regions(chosen.record, chosen.scene.name)
    elif chosen:
        regions = scene_regions(chosen.scene)
    elif options.image:
        regions = image_predict.detect(trained, options.image)
    else:
        raise InputError(f"{options.run} needs an --image")
    extras = {"parse": options.parse, "allow_unknown": options.allow_unknown}
    return chosen, image_predict.ask(trained, regions, options.question, **extras)


def _watch_video(trained: Any, options: argparse.Namespace) -> tuple[str | int, float | None]:
    if not options.video:
        raise InputError(f"{options.run} needs a --video")
    extras = {
        "subtitle_file": options.subtitles,
        "motion": options.motion,
        "allow_unknown": options.allow_unknown,
    }
    video_predict = importlib.import_module("python_models.video.predict")  # slow to import
    return video_predict.ask(trained, options.video, options.question, options.options, **extras)


def run(options: argparse.Namespace) -> None:
    trained = families.load(options.run)
    if trained.family == "video":
        value, probability = _watch_video(trained, options)
        text = str(value) if probability is None else f"{value} ({probability:.0%})"
    else:
        answer: Any = (look_at_image if trained.family == "image" else follow_paths)(trained, options)[-1]
        value, probability, text = answer.value, answer.probability, str(answer)
    print(json.dumps({"answer": value, "probability": probability}) if options.json else text)
