"""Reasons to refuse a question about a knowledge graph, from what the training questions were like."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ....core.family import Trained
from ....core.text import Words
from ....data.knowledge.graphs import words_of
from ....data.knowledge.topics import TOPIC
from ...hops.knowledge import COUNT, NODES, TRUTH
from ..doubts import unfamiliar
from .routes import Program, programs_of
from .wording import RelationNames

_LEAST_TRUST = {NODES: 0.4, COUNT: 0.4, TRUTH: 0.7}  # guessing gets half of the truths right
_LEAST_CHANCE = 0.2
_LEAST_OF_AN_ANSWER = 0.05
_FIXED_WORDING = 0.005  # the share of questions with a pair of words that no other has
_LEAST_CASES = 8  # wordings, from which a word is taken to name a relation
_MOSTLY = 0.97
_MOST_STUDIED = 2000  # wordings
_TOO_LONG = "so it may need a longer path, with more hops than training had"


def _pairs(outline: Words) -> list[tuple[str, str]]:
    return list(pairwise(["<start>", *outline, "<end>"]))


class Familiarity:
    """Compares a question with the outlines of the training questions."""

    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        self.relations = trained.saved.schema.relations
        self.names = RelationNames(self.relations)
        self.plain_words = {*trained.saved.schema.words, *words_of(self.relations)}
        self.outlines = {tuple(text.split()): uses for text, uses in trained.saved.outlines.items()}
        self.longest = max(map(len, self.outlines))
        self.topic_counts = {outline.count(TOPIC) for outline in self.outlines}
        self.pairs: Counter[tuple[str, str]] = Counter()
        for outline, uses in self.outlines.items():
            self.pairs.update(dict.fromkeys(_pairs(outline), uses))
        # Good and Turing's estimate of how often a sound question would have a new pair.
        novel = sum(any(self.pairs[pair] == 1 for pair in _pairs(outline)) for outline in self.outlines)
        self.has_fixed_wording = novel <= _FIXED_WORDING * sum(self.outlines.values())

    def _followed(self, program: Program) -> Counter[int]:
        """How many hops follow each relation, either way."""
        hops = (hop for route in (*program.routes, program.onward) for hop in route.moves)
        return Counter(kind for hop in hops for kind in {move % len(self.relations) for move in hop})

    @functools.cached_property
    def relation_of_word(self) -> dict[str, int]:
        """For the words that took a hop along one relation each time that training had them."""
        cases: Counter[str] = Counter()
        kept: dict[str, Counter[int]] = defaultdict(Counter)
        for outline, program in programs_of(self.trained, list(self.outlines)[:_MOST_STUDIED]).items():
            followed = self._followed(program)
            for word, times in Counter(outline).items():
                cases[word] += 1
                kept[word].update(relation for relation, hops in followed.items() if hops >= times)
        return {
            word: relation
            for word, relations in kept.items()
            for relation, times in relations.most_common(1)
            if word != TOPIC and cases[word] >= _LEAST_CASES and times >= _MOSTLY * cases[word]
        }

    def _about_new_wording(self, outline: Words, program: Program) -> Iterator[str]:
        if (topics := outline.count(TOPIC)) not in self.topic_counts:
            yield unfamiliar(f"that names {'two nodes' if topics > 1 else 'only one node'}")
        if len(outline) > self.longest:
            yield f"the question is longer than any in training, {_TOO_LONG}"
        followed = self._followed(program)
        for word, times in Counter(outline).items():
            if word in self.relation_of_word and followed[self.relation_of_word[word]] < times:
                yield f"the path that the model found leaves out {word!r}, {_TOO_LONG}"
        if self.has_fixed_wording:
            yield from (unfamiliar(f"with {' '.join(p)!r}") for p in _pairs(outline) if p not in self.pairs)

    def doubt(self, outline: Words, program: Program, best: float) -> str | None:
        """`best` is the chance of the moves that reach the likeliest node."""
        if outline not in self.outlines and (found := next(self._about_new_wording(outline, program), None)):
            return found
        if program.trust < _LEAST_TRUST[program.kind]:
            return (
                "training did not learn questions like this one; they may need more steps, more than "
                f"{self.trained.model.guide.hops} hops (see the setting length), or more than a path can say"
            )
        is_unsure = program.chance < _LEAST_CHANCE or program.chance * best < _LEAST_OF_AN_ANSWER
        return "the model is unsure which path is meant" if is_unsure else None
