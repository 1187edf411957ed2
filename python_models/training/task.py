"""A model with its training data, as the loop sees it."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor, nn

from ..core.errors import InputError, MissingSplit, tell
from ..core.family import Stage, Trained
from ..core.settings import Settings
from .order import BatchOrder


class Training:
    """Joins the parts of any family's record."""

    def __init__(self, trained: Trained, data: Any, settings: Settings) -> None:
        self.trained = trained
        self.family = trained.family
        self.data = data if self.family.concluded else None
        batches = self.family.batches(trained, data, settings.pad_to)
        if settings.cuda_graphs and not batches.capturable:
            raise InputError(
                "cuda_graphs needs batches of few shapes, which trees and graphs of very different sizes lack"
            )
        self.batcher = batches.make
        self.order = BatchOrder(settings, batches.lengths, batches.sizes)
        self.choices = self.family.choices(trained.saved.config, 1.0)
        self.validation: Any = None

    def enter(self, progress: float) -> Hashable:
        """Makes the choices that Python takes for the next step, and returns them."""
        self.choices = self.family.choices(self.trained.saved.config, progress)
        return self.choices

    def loss(self, model: nn.Module, batch: Any, progress: Tensor) -> Tensor:
        return self.family.loss(self.trained, model, batch, Stage(progress, self.choices))

    def read_validation(self, folder: Path | None, settings: Settings) -> None:
        """Reads `val_split`, or else the split that belongs with the training one: `valA` with `trainA`."""
        self.validation_split = settings.val_split or settings.split.replace("train", "val")
        if self.validation_split == settings.split and not settings.val_split:
            tell(
                f"No split belongs with {settings.split!r}; to validate, name one with --set val_split=NAME."
            )
            return
        try:
            whole = msgspec.structs.replace(settings, fraction=1.0)
            self.validation = self.trained.read(folder, self.validation_split, whole)
        except MissingSplit as missing:
            if settings.val_split:
                raise
            tell(f"Training without validation: {missing}.")

    def concluded(self, details: dict[str, Any]) -> dict[str, Any]:
        """The model's part of the run's record, once the weights are final."""
        if self.family.concluded is None:
            return details
        return msgspec.to_builtins(self.family.concluded(self.trained, self.data))

    def validate(self) -> dict[str, Any]:
        if self.validation is None:
            return {}
        return {"split": self.validation_split, **self.trained.evaluate(self.validation)}
