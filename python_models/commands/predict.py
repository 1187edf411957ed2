"""Answer a typed question about a scene."""

import argparse
import json
from pathlib import Path

from .. import families
from ..data import shapes
from ..data.datasets import BUILT_IN
from ..data.graphs import Question
from ..data.scene_files import ChosenScene, read_scene
from ..errors import InputError
from ..soft_paths.asking import Answer, ask


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, or a shipped model's name")
    add("--question", required=True, metavar="TEXT")
    add("--scene", type=Path, metavar="FILE", help="one scene, or the dataset's file of scenes")
    add("--index", metavar="ID", help="which scene of the file (default: the first)")
    add("--frame", type=int, metavar="N", help="COG's current frame, from 0 (default: the last)")
    add("--options", nargs="+", default=[], metavar="TEXT", help="for multiple choice")
    add("--allow-unknown", action="store_true", help="skip words that the model never met")
    add("--json", action="store_true", help="print one JSON object")


def answer_about_scene(options: argparse.Namespace) -> tuple[ChosenScene, Question, Answer]:
    trained = families.load(options.run)
    if options.scene:
        chosen = read_scene(trained.dataset, options.scene, options.index)
    elif trained.dataset == BUILT_IN:
        chosen = ChosenScene(next(shapes.generate("val"))[0])
    else:
        raise InputError(f"{options.run} needs a --scene in {trained.dataset.upper()}'s format")
    frame = chosen.frames - 1 if options.frame is None else options.frame
    if not 0 <= frame < chosen.frames:
        raise InputError(f"--frame must be from 0 to {chosen.frames - 1}, not {frame}")
    question = Question(options.question, frame=frame, options=options.options)
    return chosen, question, ask(trained.model, chosen.scene, question, options.allow_unknown)


def run(options: argparse.Namespace) -> None:
    answer = answer_about_scene(options)[2]
    found = {"answer": answer.value, "probability": answer.probability}
    print(json.dumps(found) if options.json else answer)
