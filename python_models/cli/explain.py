"""Answer a question, and draw the paths, attention or clips that led to the answer."""

import argparse
from pathlib import Path

from ..api.interface import load
from ..api.outputs import refuse_to_replace
from ..core.errors import printable
from ..core.plotting import save_figure
from .arguments import add_context_arguments, context_of
from .report import fields_of, notes_aside, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--question", required=True, metavar="TEXT")
    add_context_arguments(parser)
    add("--against", metavar="RUN", help="another image model, such as one without GAP, to draw beside it")
    add("--out", type=Path, default=Path("explanation.png"), metavar="FILE", help="default: %(default)s")


def run(options: argparse.Namespace) -> None:
    with notes_aside():
        predictor = load(options.run, data=options.data, model=options.model)
        against = load(options.against, data=options.data, model=options.model) if options.against else None
        found = predictor.explanation(options.question, against=against, **context_of(options))
    inputs = options.image, options.video, options.scene, options.subtitles, found.details.get("image")
    refuse_to_replace(options.out, inputs)
    save_figure(found.figure, options.out)
    if options.json:
        print_json({**fields_of(found.answer), **found.details, "picture": str(options.out)})
    else:
        chains = [f"  {printable(chain['text'])}" for chain in found.details.get("chains", ())]
        print(printable(str(found.answer)), *chains, f"Drew {options.out}.", sep="\n")
