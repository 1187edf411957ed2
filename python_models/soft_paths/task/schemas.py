"""Finds the schema of a training split."""

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.text import PAD, UNKNOWN
from ...data.graph.graphs import GraphQuestions
from ..answers import count_of, is_truth
from ..schema import OTHER, Schema
from .mentions import Mentions

MOST_VALUES = 200  # an attribute with more is only matched as text, and its values get no weights
MOST_RELATIONS = 1024


def schema_of(data: GraphQuestions, most_relations: int | str = "all") -> Schema:
    """With more relations than `most_relations`, the rarest share one flag."""
    attributes: dict[str, list[str]] = {}
    for name, _, value in sorted(value.partition("=") for value in data.values):
        attributes.setdefault(name, []).append(value)

    owner = np.repeat(np.arange(len(data.node_values)), data.node_values.lengths)
    exclusive = []
    for name in attributes:
        belongs = np.array([value.startswith(f"{name}=") for value in data.values])
        if np.array_equal(owner[belongs[data.node_values.items]], np.arange(len(data.node_values))):
            exclusive.append(name)

    counts = np.bincount(data.relations.items[2::3], minlength=len(data.relation_names))
    relations = sorted(data.relation_names, key=lambda name: -counts[data.relation_names[name]])
    flags = most_relations if isinstance(most_relations, int) else len(relations)
    overflow = [OTHER] if len(relations) > flags else []
    return Schema(
        words=[PAD, UNKNOWN, *sorted(data.words)],
        attributes=attributes,
        exclusive=exclusive,
        relations=sorted(relations[: flags - len(overflow)]) + overflow,
        answers=sorted(data.answers),
        exact_words=data.exact_words,
        frames=int(data.frame.max(initial=0)) + 1,
    )


def check_relation_count(count: int) -> None:
    if count > MOST_RELATIONS:
        raise InputError(f"the graphs have {count:,} different relations; the limit is {MOST_RELATIONS:,}")


def own_schema(data: GraphQuestions) -> Schema:
    """Leaves out the values of attributes that have very many, and the words that only spell those."""
    check_relation_count(len(data.relation_names))
    full = schema_of(data)
    attributes = {name: values for name, values in full.attributes.items() if len(values) <= MOST_VALUES}
    exclusive = [name for name in full.exclusive if name in attributes]
    schema = msgspec.structs.replace(
        full, attributes=attributes, exclusive=exclusive, labels=list(full.attributes)
    )

    is_open = np.array([name not in attributes for name in schema.labels] + [False])
    plain = data.texts.items[~is_open[Mentions(data, schema).attribute.items]]
    vocabulary = list(data.words)
    labels = {value.partition("=")[2] for value in data.values}
    names = list(data.answers)
    given = {names[answer] for answer in np.unique(data.all_answers.items)}
    others = sorted(a for a in given - labels if not is_truth(a) and count_of(a) is None)
    counts = [a for a in given if count_of(a) is not None]
    # Any number of a graph's nodes is an answer, though the largest may never have been one.
    unseen = {str(n) for n in range(data.nodes.max() + 1)} if any(map(str.isdecimal, counts)) else set()
    return msgspec.structs.replace(
        schema,
        words=[PAD, UNKNOWN, *sorted(vocabulary[word] for word in np.unique(plain))],
        answers=sorted(
            {*filter(is_truth, given), *counts, *unseen, *others, *given & _closed_labels(attributes)}
        ),
        other_answers=others,
        usual_nodes=int(np.median(data.nodes)),
    )


def _closed_labels(attributes: dict[str, list[str]]) -> set[str]:
    return {value for values in attributes.values() for value in values}
