"""Other people's models, by their name on the Hugging Face Hub or from a folder."""

from typing import Any

import transformers

from .errors import InputError


def from_pretrained(kind: Any, name: str, **options: Any) -> Any:
    """Never runs code that comes with the model."""
    transformers.logging.set_verbosity_error()  # it would list the heads that we leave out
    transformers.logging.disable_progress_bar()
    try:
        return kind.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"cannot load the pretrained model {name}: {str(error).strip().splitlines()[0]}"
        ) from error
