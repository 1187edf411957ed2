"""Descriptions that are meant for one node. Routes are given, as a short training finds them by chance."""

from types import SimpleNamespace

import numpy as np
import pytest

from python_models.soft_paths.task import singles
from python_models.soft_paths.task.routes import Account, Route

IS_IT_IDLE = ["is", "the", "node", "that", "feeds", "[<name>]", "[state]"]
HOW_MANY = ["how", "many", "nodes", "feed", "[<name>]"]


def reading(outline, head, feeders):
    """From node 0 to those that feed it, of which there are so many."""
    mass = np.eye(2, 4)
    account = Account({"head": head}, [Route("path 1", mass, [[], []], ["start", "move: against feeds"])], [])
    relations = [(0, 3, "feeds"), *((1 + n % 2, 0, "feeds") for n in range(feeders))]
    return outline, account, SimpleNamespace(relations=relations)


@pytest.fixture
def learned():
    questions = [reading(IS_IT_IDLE, "exist", 1)] * 40
    return singles.find_singles(questions + [reading(HOW_MANY, "count", 1 + n % 3) for n in range(40)])


@pytest.mark.parametrize(("feeders", "cause"), [(0, "no node fits"), (2, "several nodes (2) fit")])
def test_what_always_fitted_one_node_must_fit_one(learned, feeders, cause):
    doubts = list(singles.doubts(*reading(IS_IT_IDLE, "exist", feeders), learned))
    assert doubts
    assert all(doubt.startswith(cause) for doubt in doubts)


def test_one_node_and_a_count_of_several_raise_no_doubt(learned):
    assert list(singles.doubts(*reading(IS_IT_IDLE, "exist", 1), learned)) == []
    assert list(singles.doubts(*reading(HOW_MANY, "count", 2), learned)) == []
