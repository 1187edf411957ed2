"""The model zoo: models on `vrkernels.nn`, their data readers, training and `vrzoo`."""

from . import aliases

aliases.install()
