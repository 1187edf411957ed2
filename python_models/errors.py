"""How the zoo speaks to its user: refusals, warnings and notes."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user can mend. `vrzoo` prints its message, without a traceback."""


class MissingSplit(InputError):
    """A data folder has no files, or no questions, for a split."""


class UnreadableMedia(InputError):
    """A video or an image that does not decode."""


class InputWarning(UserWarning):
    """A reason to doubt a result. `vrzoo` prints its message on one line."""


@contextmanager
def refusing_file_errors() -> Iterator[None]:
    """A missing folder or a full disk is the user's to mend too."""
    try:
        yield
    except OSError as error:
        raise InputError(str(error)) from error


def is_first_process() -> bool:
    """Of those that `torchrun` started, only the first speaks."""
    return os.environ.get("RANK", "0") == "0"


def warn(text: str) -> None:
    """Gives a reason to doubt a result, as an `InputWarning`."""
    warnings.warn(text, InputWarning, stacklevel=2)


def tell(text: str) -> None:
    """Says what was decided for the user."""
    if is_first_process():
        print(text, flush=True)
