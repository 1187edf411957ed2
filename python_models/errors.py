class InputError(ValueError):
    """Something that the user can mend. `vrzoo` prints its message, without a traceback."""


class MissingSplit(InputError):
    """A data folder has no files, or no questions, for a split."""


class UnreadableMedia(InputError):
    """A video or an image that does not decode."""
