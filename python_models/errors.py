"""How the zoo speaks to its user: refusals, warnings and notes."""

import os
import warnings


class InputError(ValueError):
    """Something that the user can mend. `vrzoo` prints its message, without a traceback."""


class MissingSplit(InputError):
    """A data folder has no files, or no questions, for a split."""


class UnreadableMedia(InputError):
    """A video or an image that does not decode."""


class InputWarning(UserWarning):
    """A reason to doubt a result. `vrzoo` prints its message on one line."""


def warn(text: str) -> None:
    warnings.warn(text, InputWarning, stacklevel=2)


def tell(text: str) -> None:
    """Says what was decided for the user. Of a run's processes, only the first speaks."""
    if os.environ.get("RANK", "0") == "0":
        print(text, flush=True)
