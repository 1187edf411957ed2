"""Finds the nodes that a question names. Each becomes a placeholder, so that no model learns a name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ...core.text import Words, word_matches
from .graphs import KnowledgeGraph, loose_words

TOPIC = "<topic>"
MOST_TOPICS = 2
_MARKED = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])+)\]")  # a name may hold brackets of its own
_LEAST_USES = 3  # from which a name may be taken for wording
_MOSTLY = 0.9


class Mention(NamedTuple):
    start: int  # in words
    end: int
    written: str
    nodes: Sequence[int]  # that it may stand for
    is_sure: bool  # it is marked, or has a name's capitals where a sentence has none


class Reading(NamedTuple):
    """A question's words, and those of them that could be names."""

    words: Words
    mentions: Sequence[Mention]

    def phrase(self, mention: Mention) -> Words:
        return self.words[mention.start : mention.end]

    def without_wording(self, vocabulary: Collection[str]) -> "Reading":
        """A graph may have a node named "film", which "Which film..." does not mean."""
        kept = [
            mention
            for mention in self.mentions
            if mention.is_sure or not all(word in vocabulary for word in self.phrase(mention))
        ]
        return self._replace(mentions=kept)

    @property
    def outline(self) -> Words:
        words = list(self.words)
        for mention in reversed(self.mentions):
            words[mention.start : mention.end] = [TOPIC]
        return tuple(words)

    @property
    def topics(self) -> tuple[int, ...]:
        """Empty unless there are one or two, each of which fits one node."""
        if len(self.mentions) > MOST_TOPICS or any(len(mention.nodes) != 1 for mention in self.mentions):
            return ()
        return tuple(mention.nodes[0] for mention in self.mentions)


def _marked(pieces: list[str], graph: KnowledgeGraph) -> Reading:
    """`pieces` alternate between plain text and what stood in brackets."""
    words = loose_words(pieces[0])
    mentions = []
    for name, text in zip(pieces[1::2], pieces[2::2], strict=True):
        nodes = graph.nodes_named(name) or graph.nodes_named(f"[{name}]")
        mentions.append(Mention(len(words), len(words) + 1, name, nodes, is_sure=True))
        words += (TOPIC, *loose_words(text))
    return Reading(words, mentions)


def _spelled_names(text: str, words: Words, graph: KnowledgeGraph) -> Iterator[Mention]:
    text = unicodedata.normalize("NFKC", text)
    places = word_matches(text.replace("_", " "), exact=True)
    for start in range(len(words)):
        for end in range(start + 1, min(start + graph.longest_name, len(words)) + 1):
            if not (nodes := graph.by_loose_words.get(words[start:end])):
                continue
            first, last = places[start].start(), places[end - 1].end()
            # A name's punctuation, as in "Yahoo!", may lie outside its words.
            exact_letters = {}
            for node in nodes:
                name = unicodedata.normalize("NFKC", graph.names[node])
                exact_letters[node] = len(name) * (name in text[max(0, last - len(name)) : first + len(name)])
            most = max(exact_letters.values())
            best = [node for node in nodes if exact_letters[node] == most]
            written = text[first:last]
            inner = written if start else written[1:]
            yield Mention(start, end, written, best, is_sure=bool(most) and inner != inner.lower())


def read_question(text: str, graph: KnowledgeGraph) -> Reading:
    """The names in brackets, if any. Otherwise all that the text spells, the longest first."""
    if len(pieces := _MARKED.split(text)) > 1:
        return _marked(pieces, graph)
    words = loose_words(text)
    chosen: list[Mention] = []
    for mention in sorted(_spelled_names(text, words, graph), key=lambda one: -len(one.written)):
        if all(mention.end <= other.start or other.end <= mention.start for other in chosen):
            chosen.append(mention)
    return Reading(words, sorted(chosen))


def find_wording(questions: Sequence[tuple[Reading, KnowledgeGraph, Sequence[int]]]) -> set[Words]:
    """The names that training questions, given with their answer nodes, use as plain words.

    Such a name recurs beside another that can be the topic, and its questions' answers are not near it.
    """
    uses = defaultdict(list)
    for reading, graph, answers in questions:
        for mention in reading.mentions:
            if not mention.is_sure:
                uses[reading.phrase(mention)].append((reading, graph, answers, mention.nodes[0]))
    wording: set[Words] = set()
    for phrase, own in sorted(uses.items(), key=lambda item: (-len(item[1]), item[0])):
        if len(own) < _LEAST_USES:
            break
        excluded = wording | {phrase}
        with_another = sum(
            any(one.is_sure or reading.phrase(one) not in excluded for one in reading.mentions)
            for reading, *_ in own
        )
        if with_another < _MOSTLY * len(own):
            continue
        answered = [(graph, node, answers) for _, graph, answers, node in own if answers]
        around = {(graph, node): graph.within_two_hops(node) for graph, node in {use[:2] for use in answered}}
        near = sum(around[graph, node][answers].all() for graph, node, answers in answered)
        # Counts and truths say nothing of that, but a name in every question of one wording is a part of it.
        if near < _MOSTLY * len(answered) or len(own) > _MOSTLY * len(questions):
            wording.add(phrase)
    return wording


def doubt_about(reading: Reading, graph: KnowledgeGraph, suggests: bool) -> str | None:
    """Why the question has no usable topics. Searching a large graph for suggestions takes a moment."""
    for mention in reading.mentions:
        if not mention.nodes:
            nearest = graph.nearest_names(mention.written) if suggests else []
            hint = f"; the nearest are {', '.join(map(repr, nearest))}" if nearest else ""
            return f"the graph has no node named {mention.written!r}{hint}"
        if len(mention.nodes) > 1:
            rivals = ", ".join(repr(graph.names[node]) for node in mention.nodes[:10])
            return f"the name {mention.written!r} could be any of {rivals}; spell it exactly"
    if len(reading.mentions) > MOST_TOPICS:
        named = ", ".join(repr(mention.written) for mention in reading.mentions[:10])
        return f"the question names more than two nodes ({named}); mark its topics [like this]"
    return None if reading.mentions else "the question names no node of the graph; mark its topic [like this]"
