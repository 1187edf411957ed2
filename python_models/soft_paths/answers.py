"""Distributions over answers, which every head and baseline produces."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import PathConfig
from .schema import Schema

MORE = "<more>"  # stands for a count above the largest that is an answer
_COVERED = 0.1  # of the right answers' mean mass, from which one counts as found
_TRUTHS = ("true", "false"), ("yes", "no")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


def is_truth(answer: str) -> bool:
    return any(answer in pair for pair in _TRUTHS)


def count_of(answer: str) -> int | None:
    if answer.isdecimal() and len(answer) < 4:
        return int(answer)
    return _NUMBER_WORDS.index(answer) if answer in _NUMBER_WORDS else None


def recall(right: Tensor, is_answer: Tensor) -> Tensor:
    """The share of the right answers that are found, from the mass `[..., A]` on each."""
    answers = is_answer.sum(-1, keepdim=True).clamp(min=1)
    enough = _COVERED * right.sum(-1, keepdim=True).detach() / answers + 1e-12
    return ((right / enough).clamp(max=1) / answers).sum(-1)


class Targets(NamedTuple):
    answer: Tensor  # [B]: an answer's or an option's number, negative if there is none
    point: Tensor  # [B, 2], NaN unless the answer is a place
    several: Tensor | None = (
        None  # [B, most], padded with -1: all the answers, where a question may have more
    )


class Prediction(NamedTuple):
    """`words`, `places` and `labels` together sum to one at most."""

    words: Tensor  # [B, answers], or [B, options] in multiple choice
    places: Tensor  # [B, P], with P = 0 for a model that does not point
    points: Tensor  # [B, P, 2], where the places are; padding is far away
    labels: Tensor | None = None  # [B, L]: the chance of each name and value in one's own graph
    label_answers: Tensor | None = None  # [B, L]: which answer each of those is, or -1

    def _listed(self) -> tuple[Tensor, Tensor]:
        """Chances, and the number of each one's answer. An answer may be listed several times."""
        numbers = torch.arange(self.words.shape[1], device=self.words.device).expand_as(self.words)
        if self.labels is None or self.label_answers is None:
            return self.words, numbers
        return torch.cat([self.words, self.labels], 1), torch.cat([numbers, self.label_answers], 1)

    def likelihood(self, targets: Targets) -> Tensor:
        """Of the right word, or of the places nearest to the right point."""
        if targets.several is not None:
            right = self.chances_of(targets.several)
            return right.sum(1).clamp(max=1) * recall(right, targets.several >= 0)
        chances, numbers = self._listed()
        chance = (chances * (numbers == targets.answer[:, None])).sum(1)
        if not self.places.shape[1]:
            return chance
        distance = (self.points - targets.point[:, None]).norm(dim=-1)  # NaN for a word
        return chance + (self.places * (distance <= distance.amin(1, keepdim=True))).sum(1)

    def best(self) -> tuple[Targets, Tensor]:
        """The likeliest answer and its probability. Places at one point count together."""
        words, numbers = self._listed()
        if self.labels is not None:
            distinct, column = numbers.unique(return_inverse=True)
            words = words.new_zeros(len(words), len(distinct)).scatter_add(1, column, words).gather(1, column)
        together = (self.points[:, :, None] == self.points[:, None]).all(-1).to(self.places.dtype)
        places = (together @ self.places[..., None])[..., 0]
        chance, index = torch.cat([words, places], 1).max(1)
        rows = torch.arange(len(index), device=index.device)
        points = F.pad(self.points, (0, 0, words.shape[1], 0), value=torch.nan)
        numbers = F.pad(numbers, (0, places.shape[1]), value=-1)
        return Targets(numbers[rows, index], points[rows, index]), chance

    def chances_of(self, candidates: Tensor) -> Tensor:
        """`[B, most]`, for answers' numbers that are padded with -1."""
        chances, numbers = self._listed()
        if not candidates.shape[1]:
            return chances[:, :0]
        # Sorted, as comparing each answer with each candidate would be slow on a large graph.
        ordered = candidates.sort(1).values
        places = torch.searchsorted(ordered, numbers.contiguous()).clamp(max=ordered.shape[1] - 1)
        found = chances * (ordered.gather(1, places) == numbers)
        totals = chances.new_zeros(ordered.shape).scatter_add(1, places, found)
        return totals.gather(1, torch.searchsorted(ordered, candidates)) * (candidates >= 0)

    def best_among(self, candidates: Tensor) -> tuple[Targets, Tensor]:
        """As `best`, but a row with candidates `[B, most]`, padded with -1, takes one of them."""
        best, chance = self.best()
        if not candidates.shape[1]:
            return best, chance
        top, place = self.chances_of(candidates).masked_fill(candidates < 0, -1).max(1)
        chosen = candidates.gather(1, place[:, None])[:, 0]
        return Targets(chosen.where(chosen >= 0, best.answer), best.point), top.where(chosen >= 0, chance)


def node_points(positions: Tensor, mask: Tensor) -> Tensor:
    return positions.masked_fill(~mask[..., None], 1e9)


class AnswerWords(nn.Module):
    """Places truths, counts and attribute values among the dataset's answers."""

    counts: Tensor  # each count's place

    def __init__(self, config: PathConfig, schema: Schema) -> None:
        super().__init__()
        self.names = list(schema.answers)
        # Where a count is written both ways, its digits come last and win.
        numerals = sorted((name for name in self.names if count_of(name) is not None), key=str.isdecimal)
        numeral_of = {count_of(name) or 0: name for name in numerals}
        self.largest_count = max(numeral_of, default=0)
        more = f"more than {self.largest_count}"
        if "count" in config.heads:
            self.names.append(more)
        number = {name: index for index, name in enumerate(self.names)}
        truths = next((pair for pair in _TRUTHS if number.keys() & pair), _TRUTHS[-1])
        kinds = {
            "truths": truths,
            "counts": [*(numeral_of.get(count, "") for count in range(self.largest_count + 1)), more],
            "values": [value.partition("=")[2] for value in schema.values],
            "others": schema.other_answers,
        }
        for kind, words in kinds.items():
            # A word that is never an answer goes to an extra column, which is dropped.
            columns = torch.tensor([number.get(word, len(number)) for word in words], dtype=torch.long)
            self.register_buffer(kind, columns, persistent=False)

    def place(self, kind: str, chances: Tensor) -> Tensor:
        out = chances.new_zeros(chances.shape[0], len(self.names) + 1)
        return out.index_add(1, getattr(self, kind), chances)[:, :-1]
