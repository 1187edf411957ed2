"""`form=hops` on graphs in JSON: its sparse walk, graphs of any size, and several answers."""

import json
import warnings
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import python_models
from python_models import InputError, InputWarning
from python_models.data.graph.graphs import GraphQuestions, Question
from python_models.data.graph.scene_files import read_scene
from python_models.soft_paths import SoftPathConfig, SoftPathModel, sets
from python_models.soft_paths.hops.edges import Edges
from python_models.soft_paths.task.batches import Batcher
from python_models.soft_paths.task.schemas import own_schema
from tests.support import zoo

JOBS = ["nurse", "pilot", "chef"]


def office(size, rng, prefix="P"):
    """Each one has a boss, and one or two friends."""
    names = [f"{prefix}{number}" for number in range(size)]
    nodes = {name: {"job": rng.choice(JOBS), "position": [rng.random(), rng.random()]} for name in names}
    edges = [[name, "boss", rng.choice(names)] for name in names]
    edges += [[name, "friend", other] for name in names for other in rng.sample(names, rng.randint(1, 2))]
    return {"nodes": nodes, "edges": edges}


def reached(graph, start, relations):
    found = {start}
    for relation in relations:
        found = {there for here, name, there in graph["edges"] if name == relation and here in found}
    return found


def who(start, relations):
    return f"Who is {''.join(f'the {relation} of ' for relation in reversed(relations))}{start}?"


def questions_about(sizes, rng):
    scenes = [read_scene("table", office(size, rng)).scene for size in sizes]
    asked = [Question("Who is the boss of P1?", "p0"), Question("Is P0 a friend of a nurse?", "yes")]
    return GraphQuestions([(scene, asked) for scene in scenes], keep=True, exact_words=True)


@settings(max_examples=10)
@given(st.lists(st.integers(2, 9), min_size=1, max_size=3), st.integers(0, 99), st.sampled_from([1, 8]))
def test_a_hop_along_the_edge_lists_is_one_through_all_pairs(sizes, seed, pad_to):
    data = questions_about(sizes, Random(seed))
    schema = own_schema(data)
    builder = SoftPathModel(SoftPathConfig(form="hops", compass=True, heads=("query",)), schema).builder
    batch = Batcher(data, schema, pad_to)(np.arange(len(data)))
    generator = torch.Generator().manual_seed(seed)
    members = torch.rand(batch.mask.shape, generator=generator) * batch.mask
    moves = 0.2 * torch.rand(len(data), builder.edge_dim + 2, generator=generator)
    weights = moves[:, :-2].clone()
    weights[:, :2] += moves[:, -2:-1]  # any relation, against its edges and along them
    weights[:, 2:4] += moves[:, -1:]
    expected = torch.einsum("bi,bijk,bk->bj", members, builder(batch).edges, weights).clamp(max=1)
    torch.testing.assert_close(Edges(batch, builder, 2, True).hop(members, moves), expected)


@pytest.mark.parametrize("sizes", [[40, 250], [600]], ids=["side by side", "one shared graph"])
def test_judging_alike_nodes_once_changes_nothing(sizes):
    data = questions_about(sizes, Random(0))
    schema = own_schema(data)
    torch.manual_seed(0)
    model = SoftPathModel(SoftPathConfig(form="hops", definite=True, heads=("query", "exist")), schema)
    torch.nn.init.normal_(model.guide.filters.table.weight)
    index = np.arange(len(data))
    sparse, plain = (Batcher(data, schema, sparse=sparse)(index) for sparse in (True, False))
    assert sparse.labels.matches.shape[2] < 10 and len(sparse.edges) == (4 if len(sizes) > 1 else 1)
    plain = plain._replace(edges=plain.edges.expand(len(data), -1, -1))
    torch.testing.assert_close(model(sparse).journey.paths, model(plain).journey.paths)


@given(st.integers(0, 99))
def test_a_count_among_many_nodes_is_exact_if_few_are_uncertain(seed):
    generator = torch.Generator().manual_seed(seed)
    certain = (torch.rand(290, generator=generator) < seed / 99).float()
    uncertain = torch.rand(10, generator=generator)
    expected = torch.zeros(301)
    expected[int(certain.sum()) :][:11] = sets.count_distribution(uncertain)
    found = sets.count_distribution(torch.cat([certain, uncertain])[torch.randperm(300, generator=generator)])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def write_offices(folder, graphs, size, questions, most_hops):
    rng = Random(0)
    for split, count in (("train", graphs), ("val", 1)):
        rows = ["graph,question,answer"]
        for number in range(count):
            zoo.write(folder / f"{split}{number}.json", graph := office(size, rng))
            for start in rng.choices(list(graph["nodes"]), k=questions):
                path = [rng.choice(["boss", "friend"])] * rng.randint(1, most_hops)
                rows.append(
                    f"{split}{number}.json,{who(start, path)},{'|'.join(reached(graph, start, path))}"
                )
        zoo.write(folder / f"{split}.csv", "\n".join(rows))


@pytest.mark.slow
def test_four_hops_with_several_answers_are_learned_and_five_are_refused(tmp_path):
    write_offices(tmp_path, graphs=40, size=20, questions=30, most_hops=4)
    model = python_models.train(
        "soft-paths", data=tmp_path, out=tmp_path / "run", steps=500, batch_size=16, curriculum_steps=0
    )
    assert model.metrics["f1"] > 0.95
    graph, path = office(50, Random(1), "Q"), ["friend"] * 4
    found = model.predict(who("Q0", path), scene=graph)
    assert {name for name, _ in found.answers} == reached(graph, "Q0", path) and len(found.answers) > 2
    with pytest.warns(InputWarning, match="hops"):
        assert model.predict(who("Q0", [*path, "friend"]), scene=graph).answer is None


def test_predictions_are_what_predict_answers_in_the_order_of_the_table(tmp_path):
    graphs = {name: office(5, Random(name)) for name in "abcd"}
    for name, graph in graphs.items():
        zoo.write(tmp_path / f"{name}.json", json.dumps(graph))
    tables = {
        split: [(name, f"P{number}") for number in range(5) for name in names]
        for split, names in (("train", "ab"), ("val", "cd"))
    }
    for split, asked in tables.items():
        rows = [
            f"{name}.json,{who(one, ['friend'])},{'|'.join(reached(graphs[name], one, ['friend']))}"
            for name, one in asked
        ]
        zoo.write(tmp_path / f"{split}.csv", "\n".join(["graph,question,answer", *rows]))
    model = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=40)
    python_models.evaluate(model, data=tmp_path, predictions=tmp_path / "out.json", allow_unknown=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        found = [
            model.predict(who(one, ["friend"]), scene=graphs[name], allow_unknown=True)
            for name, one in tables["val"]
        ]
    expected = {
        str(place): "|".join(text for text, _ in one.answers) or None for place, one in enumerate(found)
    }
    assert list(json.loads((tmp_path / "out.json").read_text()).items()) == list(expected.items())
    assert len(set(expected.values())) > 2


@pytest.mark.slow
def test_it_learns_from_one_graph_of_more_nodes_than_the_dense_forms_take(tmp_path):
    write_offices(tmp_path, graphs=1, size=1100, questions=200, most_hops=1)
    model = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=120, batch_size=8)
    assert model.metrics["f1"] > 0.95
    with pytest.raises(InputError, match="1,100 objects; the limit is 1,024"):
        python_models.train("soft-paths", data=tmp_path, out=tmp_path / "slots", steps=1, form="slots")
