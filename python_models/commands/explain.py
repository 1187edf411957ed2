"""Answer a question, and draw the paths, graphs or attention that led to the answer."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from .. import families
from ..data.graph.scene_files import ChosenScene, find_image
from ..data.io.media import read_image
from ..errors import InputError
from ..image.drawing import Backdrop, draw_comparison, draw_steps
from ..soft_paths.drawing import draw
from . import predict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predict.add_question_arguments(parser)
    add = parser.add_argument
    add("--against", metavar="RUN", help="another image model, such as one without GAP, to draw beside it")
    add("--out", type=Path, default=Path("explanation.png"), metavar="FILE", help="default: %(default)s")


def _picture(options: argparse.Namespace, chosen: ChosenScene | None) -> np.ndarray | None:
    """`--image`, or the scene's own if it is in images/."""
    source = options.image or (chosen and options.scene and find_image(options.scene, chosen.image_name))
    if source and source.resolve() == options.out.resolve():
        raise InputError(f"--out would overwrite the image {source}")
    return np.asarray(read_image(source)) if source else None


def _explain_paths(trained: Any, options: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    chosen, frame, answer = predict.follow_paths(trained, options)
    if not answer.routes:
        raise InputError(f"{options.run} is a baseline, which follows no path")
    draw(options.out, chosen.scene, frame, options.question, answer, _picture(options, chosen))
    paths = [{**route._asdict(), "mass": route.mass.tolist()} for route in answer.routes]
    return answer, {"gates": answer.choices, "paths": paths}


def _explain_attention(trained: Any, options: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    chosen, answer = predict.look_at_image(trained, options)
    backdrop = Backdrop(_picture(options, chosen), chosen.scene if chosen else None)
    if options.against:
        if (other := families.load(options.against)).family != "image":
            raise InputError(f"--against needs an image model, which {options.against} is not")
        answers = {options.against: predict.look_at_image(other, options)[1], options.run: answer}
        draw_comparison(options.out, backdrop, options.question, answers)
    else:
        draw_steps(options.out, backdrop, options.question, answer)
    attention = {
        name: getattr(answer.output, name)[0].tolist() for name in ("word_attention", "object_attention")
    }
    return answer, {"words": answer.words, "boxes": answer.regions.boxes.tolist(), **attention}


def run(options: argparse.Namespace) -> None:
    trained = families.load(options.run)
    if trained.family == "video" or (options.against and trained.family != "image"):
        raise InputError("explain draws soft paths and the image models, and --against only the second")
    answer, details = (_explain_attention if trained.family == "image" else _explain_paths)(trained, options)
    found = {
        "answer": answer.value,
        "probability": answer.probability,
        **details,
        "picture": str(options.out),
    }
    print(json.dumps(found) if options.json else f"{answer}\nDrew {options.out}.")
