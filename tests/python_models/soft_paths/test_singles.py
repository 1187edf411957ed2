"""Descriptions that are meant for one node, on given routes."""

import pytest

from python_models.soft_paths.task import singles
from python_models.soft_paths.task.routes import Account

IS_IT_IDLE = ["is", "the", "node", "that", "feeds", "[<name>]", "[state]"]
LONGER = [*IS_IT_IDLE[:5], *IS_IT_IDLE[1:]]
HOW_MANY = ["how", "many", "nodes", "feed", "[<name>]"]


def reading(outline, head, *sizes):
    return list(singles.on_the_path(outline, Account({"head": head}, [], [], [1, *sizes])))


def learned(*more):
    questions = [reading(IS_IT_IDLE, "exist", 1)] * 40
    questions += [reading(HOW_MANY, "count", 1 + n % 3) for n in range(40)]
    return singles.find_singles(one for question in (*questions, *more) for one in question)


@pytest.mark.parametrize(("feeders", "cause"), [(0, "no node fits"), (2, "several nodes (2) fit")])
def test_what_always_fitted_one_node_must_fit_one(feeders, cause):
    doubts = list(singles.doubts(reading(IS_IT_IDLE, "exist", feeders), learned()))
    assert doubts
    assert all(doubt.startswith(cause) for doubt in doubts)


def test_one_node_and_a_count_of_several_raise_no_doubt():
    assert list(singles.doubts(reading(IS_IT_IDLE, "exist", 1), learned())) == []
    assert list(singles.doubts(reading(HOW_MANY, "count", 2), learned())) == []


def test_long_questions_that_fit_several_neither_hide_the_rule_of_short_ones_nor_fall_under_it():
    found = learned(*(reading(LONGER, "exist", 1, n % 3) for n in range(40)))
    assert list(singles.doubts(reading(IS_IT_IDLE, "exist", 2), found))
    assert list(singles.doubts(reading(LONGER, "exist", 1, 2), found)) == []
