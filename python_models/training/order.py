"""Which examples each step trains on."""

import numpy as np

from ..core.settings import Settings

_BATCHES_A_BUCKET = 64
_CURRICULUM_QUANTILES = 0.2, 0.95  # of question length, at its start and end


class BatchOrder:
    """A function of the seed and the step alone, so a resumed run needs no saved position.

    With `sizes`, batches hold examples of similar size, which spares padding but would bias a batch
    norm. During the curriculum, the cap on question length grows.
    """

    def __init__(self, settings: Settings, lengths: np.ndarray, sizes: np.ndarray | None = None) -> None:
        self.settings = settings
        self.lengths = lengths
        self.sizes = sizes
        self.batch_size = min(settings.batch_size, len(lengths))
        self.epoch_steps = len(lengths) // self.batch_size
        self.by_length = np.argsort(lengths, kind="stable")
        self.sorted_lengths = lengths[self.by_length]
        self.epoch = -1  # whose batches are kept
        self.batches = np.empty((0, 0), int)

    def __getitem__(self, step: int) -> np.ndarray:
        seed = self.settings.seed
        curriculum = self.settings.curriculum_steps
        if step < curriculum:
            return self._curriculum_batch(step)
        epoch, place = divmod(step - curriculum, self.epoch_steps)
        if epoch != self.epoch:
            self.epoch = epoch
            self.batches = self._shuffle(np.random.default_rng([seed, 1, epoch]))
        return self.batches[place]

    def _curriculum_batch(self, step: int) -> np.ndarray:
        """Drawn from the questions that are no longer than this step's cap."""
        count = len(self.lengths)
        first_cap, last_cap = (self.sorted_lengths[int(share * count)] for share in _CURRICULUM_QUANTILES)
        cap = int(first_cap + (last_cap - first_cap) * step / self.settings.curriculum_steps)
        # In the lengths' own dtype, or NumPy would convert them all at each step.
        allowed = np.searchsorted(self.sorted_lengths, self.sorted_lengths.dtype.type(cap), side="right")
        rng = np.random.default_rng([self.settings.seed, 0, step])
        return self.by_length[rng.integers(allowed, size=self.batch_size)]

    def _shuffle(self, rng: np.random.Generator) -> np.ndarray:
        """An epoch's batches, as rows. Examples are sorted by size only within a bucket of batches."""
        order = rng.permutation(len(self.lengths))[: self.epoch_steps * self.batch_size]
        bucket = np.arange(len(order)) // (_BATCHES_A_BUCKET * self.batch_size)
        if self.sizes is not None:
            # Only short against long: exact lengths would sort the questions by their kind.
            long = self.lengths[order] > np.quantile(self.lengths, 0.75)
            order = order[np.lexsort((self.sizes[order], long, bucket))]
        return rng.permutation(order.reshape(-1, self.batch_size))
