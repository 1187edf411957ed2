"""How far a run has come, and its learning rate there."""

import sys

from ..core.settings import Settings

# Shares of the time limit, between which the clock's progress goes from 0 to 1.
_CLOCK_START = 0.2
_CLOCK_END = 0.98


class Schedule:
    """A function of the step and the clock alone, so a resumed run needs no saved state."""

    def __init__(self, settings: Settings, epoch_steps: int) -> None:
        self.settings = settings
        self.epoch_steps = epoch_steps
        self.steps = settings.steps or min(settings.epochs * epoch_steps, sys.maxsize)
        self.checkpoint_every = settings.checkpoint_every or epoch_steps

    def progress(self, step: int, seconds: float) -> float:
        """From 0 to 1.

        The clock counts only once it runs ahead of the steps, and ignores the first fifth of the
        time. So a run that fits its time limit with room to spare repeats exactly, and one that
        does not still anneals. The last 2% are left for validation and saving.
        """
        by_steps = step / self.steps
        minutes = self.settings.minutes
        if minutes is None or not step:
            return by_steps
        share_used = seconds / (60 * minutes)
        by_clock = (share_used - _CLOCK_START) / (_CLOCK_END - _CLOCK_START)
        return max(by_steps, by_clock)

    def learning_rate(self, step: int, progress: float) -> float:
        """Rises over the warm-up, halves at intervals, and falls to zero at the end."""
        settings = self.settings
        warmup = min(1, (step + 1) / max(1, settings.warmup_steps))
        decay = min(1, (1 - progress) / settings.decay_share) if settings.decay_share else 1
        halvings = step // (settings.halve_every * self.epoch_steps) if settings.halve_every else 0
        return settings.learning_rate * warmup * decay * 0.5**halvings
