"""Parses the command line, runs a command, and turns what the user can mend into one message."""

import argparse
import importlib
import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..core.errors import InputError, InputWarning, printable
from ..data.io.text import reading_as

_COMMANDS = {
    "train": "train a model",
    "evaluate": "score a trained model on a split",
    "predict": "answer questions about a scene, an image or a video",
    "explain": "answer, and draw the paths, attention or clips behind the answer",
    "extract": "turn videos or images into feature files",
    "ground": "make attention priors, which tie a question's phrases to image regions",
    "inspect": "say what a data file holds",
    "study": "run one of the soft-path paper's studies",
}
_ENCODING_HELP = "of the text files that are not UTF-8 or UTF-16, such as windows-1252"
_KILLED_WORKER = "is killed by signal: Killed"  # as the system does to a loader's worker that takes too much
_SAVING_MEMORY = {
    "train": "lower batch_size or the model's sizes, or split each batch with --set accumulate=4",
    "extract": "choose a smaller model, or fewer --clips, --frames or --regions",
}


@contextmanager
def _warnings_on_one_line() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default", InputWarning)
        show_others = warnings.showwarning

        def show(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
            if issubclass(category, InputWarning):
                print(f"vrzoo: warning: {printable(str(message))}", file=sys.stderr)
            else:
                show_others(message, category, *where, **more)

        warnings.showwarning = show
        yield


def _message_for(error: Exception, command: str) -> str | None:
    """None for a fault of ours, which deserves its traceback."""
    # Not at the top, where they would slow `--help`.
    from vrkernels.backends import BackendError
    from vrkernels.ops.fallback import is_out_of_memory

    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, BackendError) or "VRKERNELS_BACKEND" in str(error):
        return f"{error}; unset VRKERNELS_BACKEND"
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is missing; install the extra: pip install '.[zoo]'"
    if is_out_of_memory(error) or _KILLED_WORKER in str(error):
        first_line = str(error).strip().partition("\n")[0]
        detail = f" ({first_line[:200]})" if first_line else ""
        return f"out of memory{detail}; {_SAVING_MEMORY.get(command, 'free some, or give a smaller input')}"
    return None


def _run(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if arguments[:1] == [name]:  # importing the others would take seconds
            module = importlib.import_module(f"python_models.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            if name != "extract":  # which reads no text
                command.add_argument("--encoding", metavar="NAME", help=_ENCODING_HELP)
    options = parser.parse_args(arguments, argparse.Namespace(arguments=arguments))
    with _warnings_on_one_line(), reading_as(getattr(options, "encoding", None)):
        module.run(options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with status 2 and one message for whatever the user can mend, and 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's encoding may lack an answer's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser("vrzoo", description="Train and use visual reasoning models.")
    try:
        _run(parser, arguments)
    except KeyboardInterrupt as interruption:
        parser.exit(130, "; ".join(["vrzoo: interrupted", *map(str, interruption.args)]) + "\n")
    except Exception as error:
        if (message := _message_for(error, arguments[0])) is None:
            raise
        parser.exit(2, printable(f"vrzoo: {message}\n", "\n"))
    return 0
