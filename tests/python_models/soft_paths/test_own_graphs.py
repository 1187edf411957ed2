"""Soft paths on one's own graphs."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import python_models
from python_models import InputError
from python_models.core.errors import InputWarning
from python_models.data.graph import datasets
from python_models.data.graph.drawing import laid_out
from python_models.data.graph.graphs import GraphQuestions, Question
from python_models.data.graph.scene_files import read_scene
from python_models.soft_paths import SoftPathConfig, SoftPathModel
from python_models.soft_paths.answers import Prediction
from python_models.soft_paths.task.batches import Batcher
from python_models.soft_paths.task.mentions import Mentions
from python_models.soft_paths.task.schemas import own_schema
from tests.support import zoo

EXAMPLE = Path(__file__).parents[3] / "examples" / "graphs"
GENERATOR = runpy.run_path(str(EXAMPLE / "generate.py"))
# Training met none of these names, nor the role "cooling tower".
PLANT = {
    "nodes": {
        "Old Pump": {"role": "pump", "state": "idle"},
        "T-1": {"role": "tank", "state": "full"},
        "North": {"role": "Cooling Tower", "state": "broken"},
    },
    "edges": [["Old Pump", "feeds", "T-1"], ["North", "controls", "T-1"]],
}


def scene_of(graph):
    return read_scene("table", graph).scene


def write_style(folder, style, questions, nodes=5):
    GENERATOR["write_split"](GENERATOR["STYLES"][style], folder, "train", questions, nodes)
    GENERATOR["write_split"](GENERATOR["STYLES"][style], folder, "val", 100, nodes)
    return folder


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A model that is trained on questions whose anchor stands on either side of the relation."""
    folder = write_style(tmp_path_factory.mktemp("plant"), "plant", 1000)
    python_models.train(
        "soft-paths", data=folder, out=folder / "run", steps=500, batch_size=32, learning_rate=0.03
    )
    return folder


@pytest.mark.xdist_group("plant")
def test_it_learns_hops_either_way_with_new_names_and_values(plant):
    scores = python_models.evaluate(plant / "run", data=plant, split="val")
    assert scores["accuracy"] > 0.9 > 0.5 > scores["majority"]["accuracy"]
    asked = {
        "What is the name of the node that feeds T-1?": "Old Pump",
        "Which is the node that old pump feeds?": "T-1",
        "What is the role of the node that controls the node that the idle pump feeds?": "Cooling Tower",
        "How many nodes count as the node that feeds North?": "0",
        "Is the node controlled by North full?": "yes",
    }
    answers = python_models.load(plant / "run").predict(list(asked), scene=PLANT)
    assert [(answer.answer, answer.warnings) for answer in answers] == [
        (right, ()) for right in asked.values()
    ]


@pytest.mark.xdist_group("plant")
def test_options_restrict_the_answer(plant):
    graph = PLANT | {"edges": [*PLANT["edges"], ["North", "feeds", "T-1"]]}
    model, question = python_models.load(plant / "run"), "Which is the node that feeds T-1?"
    for right in ("NORTH", "Old pump"):
        assert model.predict(question, scene=graph, options=["T-1", right, "Atlantis"]).answer == right
    for options in (None, ["North", "Old Pump"]):
        with pytest.warns(InputWarning, match="several things"):
            assert model.predict(question, scene=graph, options=options).answer is None


@pytest.mark.xdist_group("plant")
def test_what_the_model_never_met_is_refused_or_doubted(plant):
    model, question = python_models.load(plant / "run"), "Which is the node that feeds T-1?"
    strange = PLANT | {"edges": [["North", "cools", "T-1"]]}
    with pytest.raises(InputError, match="'cools'"):
        model.predict(question, scene=strange)
    with pytest.raises(InputError, match="'south'"):
        model.predict("Which is the node that feeds South?", scene=PLANT)
    for text, graph, doubt in (
        (question, strange, "'cools'"),
        (question, PLANT | {"edges": []}, "no relation"),
        (question, PLANT | {"edges": PLANT["edges"][1:]}, "no relation 'feeds'"),
        ("How many nodes count as the node that feeds n3?", PLANT, "no node named 'n3'"),
        ("Feeds which the T-1?", PLANT, "wording is unfamiliar"),
    ):
        with pytest.warns(InputWarning) as caught:
            model.predict(text, scene=graph, allow_unknown=True)
        assert any(doubt in str(warning.message) for warning in caught), doubt


def pair_of_pumps(first, second):
    nodes = {name: {"role": "pump", "state": "idle"} for name in (first, second)}
    nodes |= {name: {"role": "tank", "state": "full"} for name in ("east", "west")}
    return {"nodes": nodes, "edges": [[first, "feeds", "east"], [second, "feeds", "west"]]}


@pytest.mark.xdist_group("plant")
@pytest.mark.parametrize(
    "names",
    [
        *[("C", "C++"), ("A+", "A-"), ("-1", "1"), ("mW", "MW"), ("Drama", "drama"), ("1.5", "1/5")],
        *[("ปู", "ปี"), ("पिता", "पति"), ("Yahoo", "Yahoo!"), ("a-b", "a b"), ("Ada", "Adas"), ("€", "$")],
    ],
    ids=ascii,
)
def test_names_are_taken_exactly(plant, names):
    asked = [f"Which is the node that {name} feeds?" for name in names]
    asked += [f"Which is the node that feeds {name}?" for name in ("east", "west")]
    answers = python_models.load(plant / "run").predict(asked, scene=pair_of_pumps(*names))
    assert [found.answer for found in answers] == ["east", "west", *names]


@pytest.mark.xdist_group("plant")
def test_a_loose_spelling_serves_only_where_it_fits_one_name(plant):
    model = python_models.load(plant / "run")
    assert (
        model.predict("Which is the node that WEISSBACH feeds?", scene=pair_of_pumps("Weißbach", "B")).answer
        == "east"
    )
    with pytest.warns(InputWarning, match="any of 'MW', 'mW'"):
        assert (
            model.predict("Which is the node that mw feeds?", scene=pair_of_pumps("mW", "MW")).answer is None
        )
    with pytest.raises(InputError, match=r"'\+'"):
        model.predict("Which is the node that C++ feeds?", scene=pair_of_pumps("C", "B"))


@pytest.mark.xdist_group("plant")
@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("How many nodes count as the node that the idle pump feeds?", "several nodes fit 'the idle pump'"),
        ("How many nodes count as the node that the full pump feeds?", "no node fits 'the full pump'"),
        (
            "Which is the node that feeds the node that feeds the node that feeds east?",
            "too long|too many hops",
        ),
        ("Feeds which the east?", "wording is unfamiliar"),
    ],
)
def test_a_question_that_cannot_be_answered_as_asked_is_refused(plant, question, cause):
    model, graph = python_models.load(plant / "run"), pair_of_pumps("A1", "A2")
    with pytest.warns(InputWarning, match=cause):
        assert model.predict(question, scene=graph).answer is None


@pytest.mark.xdist_group("plant")
def test_a_yes_or_no_about_one_node_needs_exactly_one(plant):
    model, graph = python_models.load(plant / "run"), pair_of_pumps("A1", "A2")
    assert model.predict("Is the node that feeds east idle?", scene=graph).answer == "yes"
    graph["edges"].append(["west", "feeds", "east"])
    assert model.predict("How many nodes count as the node that feeds east?", scene=graph).answer == "2"
    for name, cause in (("east", "several nodes"), ("A1", "no node fits")):
        with pytest.warns(InputWarning, match=cause):
            assert model.predict(f"Is the node that feeds {name} idle?", scene=graph).answer is None


@pytest.mark.xdist_group("plant")
def test_a_yes_or_no_that_starts_from_several_nodes_is_refused(plant):
    model, graph = python_models.load(plant / "run"), pair_of_pumps("A1", "A2")
    with pytest.warns(InputWarning, match="several nodes"):
        assert model.predict("Is the node fed by the idle pump full?", scene=graph).answer is None


@pytest.mark.xdist_group("plant")
def test_a_model_of_small_graphs_answers_and_draws_one_of_thousands_of_nodes(plant):
    edges = [
        [f"P{n}", kind, f"P{(n + gap) % 3000}"]
        for n in range(3000)
        for kind, gap in (("feeds", 1), ("powers", 7))
    ]
    nodes = {f"P{n}": {"role": "pump", "state": ("idle", "full")[n % 2]} for n in range(3000)}
    graph, model = (
        {"nodes": nodes, "edges": [*edges, ["P9", "feeds", "P5"]]},
        python_models.load(plant / "run"),
    )
    asked = {
        "Which is the node that powers the node that P2100 feeds?": "P2094",
        "How many nodes count as the node that feeds P5?": "2",
        "Is the node that P1 feeds full?": "no",
    }
    assert [found.answer for found in model.predict(list(asked), scene=graph)] == list(asked.values())
    figure = model.explanation(next(iter(asked)), scene=graph).figure
    assert {text.get_text().split("\n")[0] for text in figure.axes[0].texts} - {""} == {
        "P2100",
        "P2101",
        "P2094",
    }


def test_a_large_graph_pads_no_small_ones(tmp_path):
    zoo.write(tmp_path / "small.json", pair_of_pumps("A1", "A2"))
    large = pair_of_pumps("A1", "A2")
    large["nodes"] |= {f"n{number}": {} for number in range(96)}
    zoo.write(tmp_path / "large.json", large)
    rows = ["small.json,What does A1 feed?,east", "small.json,What does A2 feed?,west"]
    zoo.write(tmp_path / "train.csv", "\n".join(["graph,question,answer", *rows, "large.json,Which?,east"]))
    zoo.write(tmp_path / "val.csv", "graph,question,answer\nlarge.json,What does A1 feed?,east")
    trained = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=1)._trained
    parts = trained.family.batches(trained, datasets.load(tmp_path, "train"), 1).make(np.arange(3))
    assert [tuple(inputs.mask.shape) for inputs, _ in parts] == [(2, 4), (1, 100)]


@pytest.mark.parametrize(("hops", "length"), [(1, 3), (3, 4), (4, 5)])
def test_a_path_is_as_long_as_the_training_answers_need(tmp_path, hops, length):
    edges = [[f"n{number}", "next", f"n{number + 1}"] for number in range(6)]
    zoo.write(tmp_path / "g.json", {"nodes": {f"n{number}": {} for number in range(7)}, "edges": edges})
    zoo.write(tmp_path / "train.csv", f"graph,question,answer\ng.json,What lies beyond n0?,n{hops}")
    model = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=1)
    assert model.module.config.length == length


def test_several_answers_are_not_taken_for_one_class(tmp_path):
    zoo.write(tmp_path / "g.json", pair_of_pumps("A1", "A2"))
    zoo.write(tmp_path / "val.csv", "graph,question,answer\ng.json,Which?,A2|a1")
    assert datasets.load(tmp_path, "val").examples[0][1][0].answers == ["a1", "a2"]
    zoo.write(tmp_path / "val.csv", "graph,question,answer\ng.json,Which?,A1|A3")
    with pytest.raises(InputError, match="row 2 has several answers, and 'a3' is no name or value"):
        datasets.load(tmp_path, "val")


@pytest.mark.xdist_group("plant")
def test_a_list_keeps_all_its_values(plant):
    graph = pair_of_pumps("A1", "A2")
    graph["nodes"]["east"]["role"] = ["tank", "filter"]
    model, question = python_models.load(plant / "run"), "What is the role of the node that A1 feeds?"
    for role in ("tank", "filter"):
        assert model.predict(question, scene=graph, options=["pump", role]).answer == role
    with pytest.warns(InputWarning, match="several values: 'tank', 'filter'"):
        assert model.predict(question, scene=graph).answer is None


@pytest.mark.xdist_group("plant")
@pytest.mark.filterwarnings("ignore::python_models.InputWarning")
def test_the_score_is_that_of_the_answers_with_a_refusal_as_wrong(plant, tmp_path):
    zoo.write(tmp_path / "g.json", pair_of_pumps("mW", "MW"))
    rows = [("Which is the node that feeds east?", "mW"), ("Which is the node that feeds west?", "mW")]
    rows += [
        ("Which is the node that feeds east, please?", "mW"),
        ("Which is the node that mw feeds?", "east"),
    ]
    table = zoo.write(
        tmp_path / "val.csv", "graph;question;answer\n" + "".join(f"g.json;{q};{a}\n" for q, a in rows)
    )
    model = python_models.load(plant / "run")
    assert [found.answer for _, found in model.predict_table(table)] == ["mW", "MW", None, None]
    scores = python_models.evaluate(model, data=tmp_path)
    assert (scores["accuracy"], scores["refused"], scores["count"]) == (0.25, 2, 4)
    assert python_models.evaluate(model, data=tmp_path, allow_unknown=True)["refused"] == 0


def test_a_path_that_is_too_long_for_the_model_is_refused_even_if_training_had_it(tmp_path):
    question = "Which feeds what feeds what feeds east?"
    graph = zoo.write(tmp_path / "g.json", pair_of_pumps("A1", "A2"))
    zoo.write(tmp_path / "train.csv", f"graph,question,answer\ng.json,{question},A1")
    model = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=1, length=3)
    with pytest.warns(InputWarning, match="needs 3 hops, and the model takes 2; train with length=4"):
        assert model.predict(question, scene=graph).answer is None


def test_no_relation_is_merged_with_another(tmp_path):
    zoo.write(tmp_path / "train.csv", "graph,question,answer\ng.json,Which?,a")

    def schema_with(relations):
        zoo.write(
            tmp_path / "g.json",
            {"nodes": {"a": {}}, "edges": [["a", f"r{n}", "a"] for n in range(relations)]},
        )
        return own_schema(datasets.load(tmp_path, "train"))

    assert sorted(schema_with(300).relations) == sorted(f"r{n}" for n in range(300))
    with pytest.raises(InputError, match="1,025 different relations; the limit is 1,024"):
        schema_with(1025)


def test_a_run_that_dropped_vowel_signs_still_reads_its_own_words(tmp_path):
    """Such a run has no `exact_words` in its schema."""
    zoo.write(tmp_path / "g.json", pair_of_pumps("A1", "A2"))
    zoo.write(tmp_path / "train.csv", "graph,question,answer\ng.json,A1 किसको भरता है?,east")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets, "GraphQuestions", lambda examples, **_: GraphQuestions(examples, keep=True))
        old = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=1)
    assert "किसको" not in old.module.schema.words
    resumed = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=150, resume=True)
    assert resumed.predict("A1 किसको भरता है?", scene=tmp_path / "g.json").answer == "east"


def test_copies_of_a_graph_are_one_graph_however_they_are_saved(tmp_path):
    rows = []
    for number in range(10):
        graph = pair_of_pumps(f"A{number}", "B")
        zoo.write(tmp_path / f"a{number}.json", graph)
        zoo.write(tmp_path / f"b{number}.json", json.dumps(graph | {"edges": graph["edges"][::-1]}, indent=1))
        rows += [f"{copy}{number}.json,Which?,east,{number}" for copy in "ab"]
    zoo.write(tmp_path / "train.csv", "\n".join(["graph,question,answer,type", *rows[::2], *rows[1::2]]))
    train, val = (datasets.load(tmp_path, split) for split in ("train", "val"))
    assert (len(train), len(val)) == (18, 2) and not train.groups.keys() & val.groups.keys()
    for split, own in (("train", rows[::2]), ("val", rows[1::2])):
        zoo.write(tmp_path / f"{split}.csv", "\n".join(["graph,question,answer,type", *own]))
    with pytest.raises(InputError, match=r"10 of the 10 rows of .*val\.csv repeat rows of train\.csv"):
        datasets.load(tmp_path, "val")


def test_a_missing_value_may_be_written_as_nan(tmp_path):
    path = zoo.write(tmp_path / "g.json", {"nodes": {"a": {"level": float("nan")}}, "edges": []})
    assert scene_of(path).nodes[0].values == ["<name>=a"]


@pytest.mark.xdist_group("plant")
def test_the_picture_has_a_layout_a_legend_and_each_hop(plant):
    model = python_models.load(plant / "run")
    question = "What is the role of the node that controls the node that the idle pump feeds?"
    _, figure, details = model.explanation(question, scene=PLANT)
    assert details["paths"][0]["actions"] == ["start", "move: along feeds", "move: against controls"]
    assert {"feeds", "controls"} <= {text.get_text().strip() for text in figure.legends[0].get_texts()}
    places = np.array([node.position for node in laid_out(scene_of(PLANT)).nodes])
    assert np.sort(np.linalg.norm(places[:, None] - places, axis=-1), 1)[:, 1].min() > 0.3


@pytest.mark.parametrize("style", ["people", "network"])
@pytest.mark.parametrize(
    "changes", [{}, {"form": "steps"}, {"form": "slots"}, {"question_only": True}], ids=str
)
def test_every_form_takes_other_answers_and_options_whatever_the_padding(tmp_path, style, changes):
    data = datasets.load(write_style(tmp_path, style, 20), "val")
    schema = own_schema(data)
    shape = {} if changes.get("form") == "steps" else {"paths": 1, "heads": ("query", "exist", "count")}
    model = SoftPathModel(SoftPathConfig(**{"form": "hops"} | shape | changes), schema)
    assert schema.other_answers == ["nobody"] * (style == "people")

    def likelihood(index, pad_to):
        batch, targets = Batcher(data, schema, pad_to).with_targets(index)
        return model(batch).prediction.likelihood(targets)

    alone = torch.cat([likelihood(np.array([row]), 1) for row in range(6)])
    torch.testing.assert_close(likelihood(np.arange(6), 8), alone, rtol=1e-3, atol=1e-6)
    assert (alone > 0).all()


def test_fine_tuning_the_shipped_model_on_graph_files(tmp_path):
    things = json.loads((EXAMPLE.parent / "scene.json").read_text())["objects"][:2]
    nodes = {
        name: {key: thing[key] for key in ("color", "material", "shape", "size")}
        for name, thing in zip("pq", things, strict=True)
    }
    zoo.write(tmp_path / "g.json", {"nodes": nodes, "edges": [["q", "left", "p"], ["p", "right", "q"]]})
    rows = [
        "g.json,What color is the thing left of the cube?,cyan",
        "g.json,How many things are right of the cube?,0",
    ]
    rows += ["g.json,Is there a red sphere?,no", "g.json,What shape is the red gadget?,cube"]
    zoo.write(tmp_path / "train.csv", "\n".join(["graph,question,answer", *rows]))
    python_models.train(
        "soft-paths", data=tmp_path, out=tmp_path / "run", init="soft-paths-clevr", steps=1, form="steps"
    )
    assert python_models.evaluate(tmp_path / "run", data=tmp_path, split="train")["accuracy"] == 1
    hops = python_models.train(
        "soft-paths", data=tmp_path, out=tmp_path / "hops", init="soft-paths-clevr", steps=1
    ).module
    filters = hops.guide.filters.table.weight[hops.schema.words.index("ball")]
    assert hops.config.form == "hops" and filters[hops.builder.node_names.index("shape=cube")] < -2


def test_the_longest_label_is_matched_in_any_case_and_number():
    graph = {"nodes": {"A": {"city": "New York"}, "York": {"kind": ["heat_pump", "battery"]}}, "edges": []}
    data = GraphQuestions(
        [(scene_of(graph), [Question("Is new york, as YORK, with heat pumps or batteries?", "yes")])],
        keep=True,
        exact_words=True,
    )
    mentions = Mentions(data, own_schema(data))
    labels = [*mentions.label_names, ""]
    found = [labels[number] for number in mentions.label.row(0)]
    assert found == [
        "",
        "new york",
        "new york",
        "",
        "",
        "york",
        "",
        "",
        "heat_pump",
        "heat_pump",
        "",
        "battery",
    ]


def test_an_answer_that_is_listed_twice_counts_together():
    nowhere = torch.zeros(2, 0), torch.zeros(2, 0, 2)
    words, labels = torch.tensor([[0.3, 0.1]] * 2), torch.tensor([[0.25, 0.2, 0.15]] * 2)
    prediction = Prediction(words, *nowhere, labels, torch.tensor([[1, 9, 8], [7, 9, 9]]))
    best, chance = prediction.best_among(torch.tensor([[-1, -1], [1, 7]]))
    assert (best.answer.tolist(), chance.tolist()) == ([1, 7], pytest.approx([0.35, 0.25]))
    assert prediction.best()[0].answer.tolist() == [1, 9]
