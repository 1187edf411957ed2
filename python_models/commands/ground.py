"""Make GAP's attention priors with OWL-ViT. Run it again to resume."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
from accelerate import PartialState
from tqdm import tqdm

from ..data.image import datasets
from ..data.image.priors import Grounding, PriorRecord
from ..data.image.regions import by_image_id
from ..data.io.files import read_json_lines
from ..data.io.media import IMAGE_ENDINGS, find_media, read_image
from ..errors import InputError
from ..extraction.images import GROUNDER, Grounder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", type=Path, metavar="FOLDER")
    add("--data", type=Path, required=True, metavar="DIR", help="the questions; SPLIT_priors.jsonl goes here")
    add("--split", default="train", metavar="NAME", help="default: %(default)s")
    add("--parser", default="", metavar="NAME", help="spacy:PIPELINE or clevr, if there is no file of parses")
    add("--grounder", default=GROUNDER, metavar="NAME", help="default: %(default)s")


def _finished(work: Path) -> set[str]:
    """Drops a last line that an interruption cut short."""
    with work.open("ab+") as file:
        file.seek(0)
        size = file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return {str(record.id) for _, record in read_json_lines(work, PriorRecord)} if size else set()


def run(options: argparse.Namespace) -> None:
    out = options.data / f"{options.split}_priors.jsonl"
    if out.exists():
        raise InputError(f"{out} exists; move it away to make another")
    data, work = (
        datasets.load(options.data, options.split, parser=options.parser),
        out.with_suffix(".partial"),
    )
    pictures = by_image_id(find_media(options.images, IMAGE_ENDINGS).items(), options.split)
    finished, waiting = _finished(work), defaultdict(list)
    for question, tree in zip(data.questions, data.trees or (), strict=True):
        if question.image not in pictures:
            raise InputError(f"{options.images} has no picture of image {question.image}")
        if question.id not in finished:
            waiting[question.image].append((question, tree.expressions))

    grounder = Grounder(options.grounder, PartialState().device)
    with work.open("ab", buffering=0) as file:
        for image, asked in tqdm(waiting.items(), "grounding", unit=" images"):
            texts = {(q.id, span): " ".join(q.words[slice(*span)]) for q, spans in asked for span in spans}
            phrases, regions = sorted(set(texts.values())), data.regions(image)
            found: Any = (
                grounder(read_image(pictures[image]), phrases, regions.boxes[: regions.real])
                if phrases
                else []
            )
            scores = {
                p: [float(f"{score:.3g}") for score in row] for p, row in zip(phrases, found, strict=True)
            }
            records = [
                PriorRecord(q.id, [Grounding(s, scores[texts[q.id, s]]) for s in spans]) for q, spans in asked
            ]
            file.write(msgspec.json.Encoder().encode_lines(records))
    work.replace(out)
    print(f"The priors of {len(data.questions):,} questions are in {out}.")
