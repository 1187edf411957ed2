"""Truth tables of the heads, on sets whose members are certain, and sums over subsets where they are not."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_models.core.text import NAME
from python_models.data.graph.graphs import GraphQuestions, Node, Question, Scene
from python_models.soft_paths import SoftPathConfig, clauses, sets
from python_models.soft_paths.heads import Heads
from python_models.soft_paths.journey import Journey, Travel
from python_models.soft_paths.schema import Schema
from python_models.soft_paths.task.batches import Batcher
from python_models.soft_paths.task.schemas import own_schema, schema_of

THINGS = [
    {"color": "red", "shape": "cube"},
    {"color": "red", "shape": "ball"},
    {"color": "blue", "shape": "ball"},
]
SUBSETS = [set(members) for size in range(4) for members in itertools.combinations(range(3), size)]
PAIRS = list(itertools.product(SUBSETS, repeat=2))
SINGLES = [(first, second) for first, second in PAIRS if len(first) == len(second) == 1]
COMBINED = {"first": lambda a, b: a, "both": set.intersection, "either": set.union}
chances = st.lists(st.floats(0, 1), min_size=1, max_size=5)


@pytest.fixture(params=["benchmark", "own graph"], scope="module")
def answers(request):
    """The heads' answer to each pair of sets, under gates that are certain."""
    named = request.param == "own graph"
    values = [
        [f"{k}={v}" for k, v in thing.items()] + [f"{NAME}=n{n}"] * named for n, thing in enumerate(THINGS)
    ]
    asked = [
        Question("what", answer)
        for answer in ["yes", "no", "0", "1", "2", "3", "red", "blue", "cube", "ball"]
    ]
    data = GraphQuestions([(Scene("", [Node(node, (0, 0)) for node in values]), asked)], keep=True)
    schema = own_schema(data) if named else schema_of(data)
    heads, batcher = Heads(SoftPathConfig(), schema), Batcher(data, schema)

    def answer(pairs, **chosen):
        ends = torch.tensor([[[float(n in members) for n in range(3)] for members in pair] for pair in pairs])
        gates = {
            name: torch.eye(len(choices))[choices.index(chosen.get(name, choices[0]))].expand(len(pairs), -1)
            for name, choices in heads.gates.items()
        }
        travel = Travel(Journey(ends[:, :, None], None, {}), None, None)
        best, chance = heads.answer(batcher(torch.zeros(len(pairs)).long().numpy()), travel, gates).best()
        assert chance.tolist() == pytest.approx([1] * len(pairs), abs=1e-5)
        return [batcher.answer_names[number] for number in best.answer]

    return answer


def yes_or_no(truths):
    return ["yes" if truth else "no" for truth in truths]


@pytest.mark.parametrize("combination", COMBINED)
def test_count_exist_and_query(answers, combination):
    found = [COMBINED[combination](*pair) for pair in PAIRS]
    assert answers(PAIRS, head="count", set=combination) == [str(len(members)) for members in found]
    assert answers(PAIRS, head="exist", set=combination) == yes_or_no(found)
    single = [(pair, min(members)) for pair, members in zip(PAIRS, found, strict=True) if len(members) == 1]
    for attribute in ("color", "shape"):
        given = answers([pair for pair, _ in single], head="query", set=combination, attribute=attribute)
        assert given == [THINGS[member][attribute] for _, member in single]


@pytest.mark.parametrize(
    ("head", "holds"), [("equal", int.__eq__), ("fewer", int.__lt__), ("more", int.__gt__)]
)
def test_comparing_numbers(answers, head, holds):
    assert answers(PAIRS, head=head) == yes_or_no(holds(len(first), len(second)) for first, second in PAIRS)


@pytest.mark.parametrize("attribute", ["color", "shape"])
def test_comparing_attributes(answers, attribute):
    expected = yes_or_no(THINGS[min(a)][attribute] == THINGS[min(b)][attribute] for a, b in SINGLES)
    assert answers(SINGLES, head="same", attribute=attribute) == expected


def test_a_condition_of_two_clauses():
    """A destination is red, blue or nothing. As in COG, a comparison with nothing holds."""
    schema = Schema([], {"color": ["blue", "red"]}, ["color"], [], [], 1)
    condition = clauses.Condition(2, schema)
    condition.named_value.weight.data = 50 * torch.eye(2)
    meanings = {
        "always": lambda a, b: True,
        "exists": lambda a, b: a != 2,
        "same color": lambda a, b: a == b or 2 in (a, b),
        clauses.NAMED_VALUE: lambda a, b: a in (1, 2),  # the directions name red
    }
    ends = list(itertools.product(range(3), repeat=4))
    mass = torch.eye(3)[torch.tensor(ends)]
    directions = torch.tensor([0.0, 1.0]).expand(len(ends), 4, 1, 2)
    for first, second in itertools.product(meanings, repeat=2):
        gates = torch.eye(4)[[condition.predicates.index(first), condition.predicates.index(second)]]
        found = condition(mass[..., :2], mass[..., 2], directions, gates, torch.ones(1, 2))
        expected = [meanings[first](a, b) and meanings[second](c, d) for a, b, c, d in ends]
        assert found.tolist() == pytest.approx(list(map(float, expected)), abs=1e-5)


def by_enumeration(memberships):
    counts = [0] * (len(memberships) + 1)
    for members in itertools.product((0, 1), repeat=len(memberships)):
        counts[sum(members)] += math.prod(
            p if m else 1 - p for m, p in zip(members, memberships, strict=True)
        )
    return counts


@given(chances)
def test_the_count_distribution_sums_over_all_subsets(memberships):
    expected = by_enumeration(memberships)
    counts = sets.count_distribution(torch.tensor([memberships]))
    assert counts[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert sets.chance_of_none(torch.tensor(memberships)) == pytest.approx(expected[0], abs=1e-6)
    assert sets.capped(counts, 1)[0].tolist() == pytest.approx([*expected[:2], sum(expected[2:])], abs=1e-6)


@given(chances)
def test_uncertain_counts_compare_as_independent_numbers(memberships):
    first, second = by_enumeration(memberships), by_enumeration([p * p for p in memberships])
    found = sets.compare_counts(torch.tensor([first]), torch.tensor([second]))
    for name, holds in (("equal", int.__eq__), ("fewer", int.__lt__), ("more", int.__gt__)):
        expected = sum(p * q for m, p in enumerate(first) for n, q in enumerate(second) if holds(m, n))
        assert float(found[name]) == pytest.approx(expected, abs=1e-6)
