"""Answers questions about scenes, or refuses them. `predict` and `evaluate` both come through here."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ...core.answers import Answer, require_finite
from ...core.errors import InputError
from ...core.text import tokenize
from ...data.graph.graphs import GraphQuestions, Point, Question, Scene
from ..model import SoftPathModel
from . import doubts, grammar, singles, wording
from .batches import Batcher
from .doubts import Experience, SceneDoubts
from .pictures import picture_reader
from .rewording import Rewording, reword, with_sentence_marks
from .routes import Account, account_for

_PAIRS_A_BATCH = 2**16  # node pairs, or nodes for a model that needs no pairs, which bound a batch's memory
_LEAST_CHANCE = 0.01


class Asked(NamedTuple):
    scene: Scene
    question: Question
    allow_unknown: bool = False
    image: Path | None = None


class Verdict(NamedTuple):
    """An answer, with what scoring and drawing need of it."""

    answer: Answer  # as the user wrote it, in an option or in the graph
    label: str | list[str] | Point | None  # as a `Question` would hold it; None for a refusal
    account: Account


class _Guess(NamedTuple):
    label: str | Point
    chance: float
    share: float  # of the options' chances, where there are options


class Exam:
    """A model and the questions that it is set. What can be doubted without running it is found once.

    Args:
        find_image: gives a question's image, for a model that looks at one.
    """

    def __init__(
        self,
        model: SoftPathModel,
        asked: Sequence[Asked],
        experience: Experience,
        find_image: Callable[[Asked], Path],
    ) -> None:
        self.model = model
        self.asked = asked
        self.experience = experience
        schema = model.schema
        self.has_grammar = grammar.suits(schema)
        # A model that looks at the image may know more of a scene than its values say.
        self.knows_scenes = self.has_grammar and model.config.image_features == "none"
        self.forms = set(experience.forms)
        self.relation_words = wording.relation_words(schema) if schema.labels else set()
        self.rewordings = [self._reworded(one.question.text) for one in asked]
        self.questions = [self._for_the_model(*pair) for pair in zip(asked, self.rewordings, strict=True)]
        self.words = [tokenize(question.text, schema.exact_words) for question in self.questions]

        runs = groupby(range(len(asked)), lambda row: (id(asked[row].scene), asked[row].image))
        by_scene = [list(rows) for _, rows in runs]
        examples = [(asked[rows[0]].scene, [self.questions[row] for row in rows]) for rows in by_scene]
        self.data = GraphQuestions(examples, keep=True, exact_words=schema.exact_words)
        pictures = None
        if model.config.image_features != "none":
            pictures = picture_reader([find_image(asked[rows[0]]) for rows in by_scene].__getitem__)
        self.batcher = Batcher(self.data, schema, 1, pictures, sparse=model.config.definite)
        self.scenes = [SceneDoubts(scene, schema, experience) for scene, _ in examples]
        self.unknowns = [self._unknowns(row) for row in range(len(asked))]
        self.doubts = [unknowns or [*self._doubts(row)] for row, unknowns in enumerate(self.unknowns)]

    def batches(self) -> list[np.ndarray]:
        """Of questions of similar size."""
        batches = []
        order = np.lexsort((self.data.length, -self.data.nodes))
        while len(order):
            nodes = int(self.data.nodes[order[0]]) + 1
            size = np.clip(_PAIRS_A_BATCH // nodes ** (1 if self.batcher.sparse else 2), 1, 512)
            batches.append(order[:size])
            order = order[size:]
        return batches

    def answer(self, index: np.ndarray, explains: bool = False) -> list[Verdict]:
        """One batch. Unless it `explains`, an answer may lack its routes."""
        out = self.model(self.batcher(index).to(next(self.model.parameters()).device))
        out = tree_map_only(Tensor, lambda x: x.float().cpu() if x.is_floating_point() else x.cpu(), out)
        candidates = self.batcher.candidates(index)
        best, chances = out.prediction.best_among(candidates)
        chances = require_finite(chances).clamp(0, 1)
        offered = out.prediction.chances_of(candidates).sum(1)
        shares = chances / offered.where(offered > 0, 1)
        columns = best.answer.tolist(), best.point.tolist(), chances.tolist(), shares.tolist()
        answers = []
        for place, (number, (x, y), chance, share) in enumerate(zip(*columns, strict=True)):
            row = int(index[place])
            account = Account({}, [], [])
            if out.journey is not None and (explains or not self.knows_scenes):
                account = account_for(self.model, out.journey, place, self.words[row], self.data.nodes[row])
            if len(fitting := self._all_that_fit(row, account)) > 1:
                sureness = min(1.0, float(out.prediction.labels[place].sum()))
                answers.append(
                    self._several(row, {one: sureness * own for one, own in fitting.items()}, account)
                )
                continue
            label = self._label(row, number) if number >= 0 else (x, y)
            answers.append(self._judged(row, _Guess(label, chance, share), account))
        return answers

    def outline(self, row: int) -> list[str]:
        return wording.outline_of(self.batcher, int(self.data.text[row]))

    def _usual_words(self, words: Sequence[str]) -> list[str]:
        return [self.model.schema.synonyms.get(word, word) for word in words]

    def _reworded(self, text: str) -> Rewording:
        """Only into a form that training had."""
        if not self.has_grammar:
            return Rewording(text)
        text = with_sentence_marks(text)
        words = self._usual_words(tokenize(text))
        found = reword(words)
        is_changed = found.text != " ".join(words)
        if is_changed and grammar.form_of(grammar.read_sentences(found.text.split())) in self.forms:
            return found
        return Rewording(text)

    def _for_the_model(self, asked: Asked, rewording: Rewording) -> Question:
        """Only the choice head reads options. Any other model takes the likeliest of them."""
        question = asked.question._replace(text=rewording.text, answer=None)
        if "choice" in self.model.config.heads:
            if not question.options:
                raise InputError("this model chooses among --options")
            return question
        return question._replace(options=(), candidates=() if rewording.offered else _candidates(asked))

    def _unknowns(self, row: int) -> list[str]:
        words = doubts.unknown_words(self.batcher, self.data.text[row], self.words[row])
        return [*filter(None, [words]), *self.scenes[self.data.scene[row]].unknown]

    def _doubts(self, row: int) -> Iterator[str]:
        text = int(self.data.text[row])
        words = self.words[row]
        scene = self.scenes[self.data.scene[row]]
        followers = self.experience.followers
        if self.model.config.image_features != "alone":
            yield from scene.lacking
        sentences = grammar.read_sentences(self._usual_words(words)) if self.has_grammar else []
        if self.forms and grammar.form_of(sentences) not in self.forms:
            yield doubts.unfamiliar("of this form, so it might be misread")
        elif followers and (pair := wording.first_new_pair(self.batcher, text, words, followers)):
            yield doubts.unfamiliar(pair)
        elif self.knows_scenes:
            yield from scene.index.doubts(sentences)
        elif self.batcher.mentions:
            yield from doubts.about_names(self.batcher, text, scene.scene)
            yield from self.experience.habits.doubts(self.batcher, text, words, self.relation_words)
            if self.model.most_hops:
                plain = compress(words, np.array(self.batcher.mentions.label.row(text)) < 0)
                yield from doubts.about_hops(list(plain), self.model.schema, self.model.most_hops)

    def _label(self, row: int, number: int) -> str:
        if "choice" in self.model.config.heads:
            return self.questions[row].options[number]
        return (self.model.answers if number < len(self.model.answers) else self.batcher.answer_names)[number]

    def _all_that_fit(self, row: int, account: Account) -> dict[str, float]:
        """Where training had several answers: the asked value of each node reached, the surest first."""
        if (
            not self.experience.has_several
            or account.choices.get("head") != "query"
            or len(account.routes) > 1
        ):
            return {}
        mass = account.routes[0].mass[-1]
        candidates = self.questions[row].candidates
        found: dict[str, float] = {}
        for node in sorted(np.flatnonzero(mass > 0.5).tolist(), key=lambda node: -mass[node]):
            for attribute, _, label in (
                value.partition("=") for value in self.asked[row].scene.nodes[node].values
            ):
                if attribute.strip("<>") == account.choices["attribute"] and (
                    label in candidates or not candidates
                ):
                    found.setdefault(label, min(1.0, float(mass[node])))
        return found

    def _several(self, row: int, labels: dict[str, float], account: Account) -> Verdict:
        asked = self.asked[row]
        causes = tuple(self.doubts[row] or self.scenes[self.data.scene[row]].about_moves(account))
        if causes and not asked.allow_unknown:
            return Verdict(Answer(None, None, causes), None, account)
        answers = tuple((_spelled(asked, label, account), chance) for label, chance in labels.items())
        return Verdict(Answer(*answers[0], causes, answers), list(labels), account)

    def _doubts_about_the_path(self, row: int, guess: _Guess, account: Account) -> Iterator[str]:
        scene = self.scenes[self.data.scene[row]]
        yield from scene.about_moves(account)
        yield from doubts.about_destinations(
            account, guess.share, guess.label in self.model.schema.other_answers
        )
        if self.model.schema.labels:
            yield from doubts.about_lists(account, scene.scene, self.questions[row].candidates)
            yield from singles.doubts(
                singles.on_the_path(self.outline(row), account), self.experience.singles
            )

    def _judged(self, row: int, guess: _Guess, account: Account) -> Verdict:
        asked = self.asked[row]
        rewording = self.rewordings[row]
        causes = list(self.doubts[row])
        if account.routes and not self.knows_scenes and not causes:
            causes += self._doubts_about_the_path(row, guess, account)
        label = rewording.answer(guess.label) if isinstance(guess.label, str) else guess.label
        if label is None:
            causes = causes or [f"none of the values that the question offers is right; it is {guess.label}"]
        elif guess.chance < _LEAST_CHANCE or (rewording.offered and not _is_allowed(asked, label)):
            label = None
            causes = causes or ["nothing in the scene fits the question, or none of the options"]
        warnings = tuple(dict.fromkeys(causes))
        if label is None or (causes and not asked.allow_unknown):
            return Verdict(Answer(None, None, warnings), None, account)
        is_label = isinstance(label, str) and "choice" not in self.model.config.heads
        written = _spelled(asked, str(label), account) if is_label else label
        return Verdict(Answer(written, guess.chance, warnings), label, account)


def _candidates(asked: Asked) -> list[str]:
    return [*asked.question.candidates, *map(asked.scene.label_of, asked.question.options)]


def _is_allowed(asked: Asked, label: object) -> bool:
    candidates = _candidates(asked)
    return label in candidates or not candidates


def _spelled(asked: Asked, label: str, account: Account) -> str:
    """As the user wrote it, in an option or in the graph."""
    options = {asked.scene.label_of(text): text for text in asked.question.options}
    spellings = asked.scene.spellings
    attribute = account.choices.get("attribute")
    in_graph = spellings.get(f"{attribute}={label}") or spellings.get(f"<{attribute}>={label}")
    return options.get(label) or in_graph or spellings.get(label, label)
