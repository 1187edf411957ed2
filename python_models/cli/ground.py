"""Make Grounding-based Attention Priors (GAP) with OWL-ViT. Run it again to resume."""

import argparse
from pathlib import Path

from ..features.grounding import make_priors
from ..features.recipes import GROUNDER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", type=Path, metavar="FOLDER")
    add("--data", type=Path, required=True, metavar="DIR", help="the questions; SPLIT_priors.jsonl goes here")
    add("--split", default="train", metavar="NAME", help="default: %(default)s")
    add("--parser", default="", metavar="NAME", help="spacy:PIPELINE or clevr, if there is no file of parses")
    add("--grounder", default=GROUNDER, metavar="NAME", help="default: %(default)s")


def run(options: argparse.Namespace) -> None:
    out, count = make_priors(options.images, options.data, options.split, options.parser, options.grounder)
    print(f"The priors of {count:,} questions are in {out}.")
