"""How the zoo speaks to its user: refusals, warnings and notes."""

import difflib
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_MOST_CHOICES = 80
# Control codes, line separators, overrides of the writing direction, and what no encoding can hold.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class InputError(ValueError):
    """Something that the user can mend. `vrzoo` prints its message, without a traceback."""


class MissingSplit(InputError):
    """A data folder has no files, or no questions, for a split."""


class UnreadableMedia(InputError):
    """A video or an image that does not decode."""


class NeverMet(InputError):
    """A question or its scene has what the model was not trained on, such as a word, or such a length."""

    def __str__(self) -> str:
        return f"{super().__str__()}; --allow-unknown answers regardless"


class InputWarning(UserWarning):
    """A reason to doubt a result. `vrzoo` prints its message on one line."""


@contextmanager
def refusing_file_errors() -> Iterator[None]:
    """A missing folder or a full disk is the user's to mend too."""
    try:
        yield
    except OSError as error:
        raise InputError(str(error)) from error


def choices(wrong: str, names: Sequence[str]) -> str:
    """The end of a message about a name that is none of `names`."""
    nearest = "".join(
        f"the nearest is {name!r}, and " for name in difflib.get_close_matches(wrong, names, 1, 0)
    )
    return f"{nearest}there are {', '.join(names[:_MOST_CHOICES]) or 'none'}"


def printable(text: str, kept: str = "") -> str:
    """Escapes what would leave a table's cell, steer a terminal or break an SVG, apart from `kept`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def is_first_process() -> bool:
    """Of those that `torchrun` started, only the first speaks."""
    return os.environ.get("RANK", "0") == "0"


def warn(text: str) -> None:
    """Gives a reason to doubt a result, as an `InputWarning`."""
    warnings.warn(text, InputWarning, stacklevel=2)


def tell(text: str) -> None:
    """Says what was decided for the user."""
    if is_first_process():
        print(printable(text, "\n"), flush=True)
