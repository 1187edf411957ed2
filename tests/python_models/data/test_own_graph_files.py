"""Reading the files of one's own graphs."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from python_models import InputError
from python_models.data.graph import datasets
from tests.python_models.soft_paths.test_own_graphs import EXAMPLE, PLANT, scene_of
from tests.support import zoo


@given(st.permutations(list(PLANT["nodes"])), st.permutations(PLANT["edges"] * 2))
def test_the_order_within_a_graph_file_changes_nothing(names, edges):
    shuffled = {
        "edges": edges,
        "nodes": {name: dict(reversed(PLANT["nodes"][name].items())) for name in names},
    }
    assert scene_of(shuffled) == scene_of(PLANT)


def test_values_may_be_numbers_truths_lists_or_missing():
    attributes = {"Floor": 3.0, "open": True, "tags": ["x", "y"], "note": None, "position": [4, 5]}
    (node,) = scene_of({"nodes": {"7": attributes}, "edges": [[7, "loops", 7]]}).nodes
    assert (node.values, node.position) == (["<name>=7", "floor=3", "open=yes", "tags=x", "tags=y"], (4, 5))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"nodes": {"a": {}}, "edges": [["a", "feeds", "b"]]}, "names 'b', which is not among the nodes"),
        ({"nodes": {"a": {}}, "edges": [["a", "a"]]}, "edge 0 must be"),
        ({"nodes": {"a": {}, "a ": {}}, "edges": []}, "two nodes are named"),
        ({"nodes": {"mW": {}, "MW": {}}, "edges": [["mw", "is", "MW"]]}, "could be several nodes"),
        ({"nodes": {"a": {"mW": 1, "MW": 2}}, "edges": []}, "differ only in letter case"),
        ('{"nodes": {"a": {"x": 1, "x": 2}}, "edges": []}', "the key 'x' is there twice"),
        ('{"nodes": {"a": {"size": Infinity}}, "edges": []}', "must be finite"),
        ({"nodes": {"a": {}}, "links": []}, "missing required field `edges`"),
        ({"nodes": {"a": {"x": 1e39, "y": 0}}, "edges": []}, "must be finite"),
    ],
)
def test_a_wrong_graph_is_reported_with_its_row(tmp_path, graph, message):
    zoo.write(tmp_path / "g.json", graph)
    zoo.write(tmp_path / "val.csv", "graph,question,answer\ng.json,Which?,a")
    with pytest.raises(InputError, match=rf"val.csv: row 2: .*g\.json.*{message}"):
        datasets.load(tmp_path, "val")


def test_the_example_folder_reads():
    with open(EXAMPLE / "train.csv", newline="") as file:
        assert len(datasets.load(EXAMPLE, "train")) == len(list(csv.DictReader(file))) > 100
