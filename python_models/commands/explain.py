"""Answer a question, and draw the paths that led to the answer."""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image

from ..data.scene_files import find_image
from ..errors import InputError
from ..soft_paths.drawing import draw
from . import predict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    predict.add_arguments(parser)
    add = parser.add_argument
    add("--image", type=Path, metavar="FILE", help="default: the scene's own, if it is in images/")
    add("--out", type=Path, default=Path("path.png"), metavar="FILE", help="default: %(default)s")


def run(options: argparse.Namespace) -> None:
    chosen, question, answer = predict.answer_about_scene(options)
    if not answer.routes:
        raise InputError(f"{options.run} is a baseline, which follows no path")
    source = options.image or (options.scene and find_image(options.scene, chosen.image_name))
    if source and source.resolve() == options.out.resolve():
        raise InputError(f"--out would overwrite the image {source}")
    image = np.asarray(Image.open(source).convert("RGB")) if source else None
    draw(options.out, chosen.scene, question.frame, question.text, answer, image)
    if options.json:
        paths = [{**route._asdict(), "mass": route.mass.tolist()} for route in answer.routes]
        found = {"answer": answer.value, "probability": answer.probability, "gates": answer.choices}
        print(json.dumps({**found, "paths": paths, "picture": str(options.out)}))
    else:
        print(f"{answer}\nDrew the path in {options.out}.")
