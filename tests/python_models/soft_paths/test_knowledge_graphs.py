"""Soft paths on one's own knowledge graph."""

import json
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest

import python_models
from python_models import InputError, InputWarning
from python_models.__main__ import main
from python_models.core.settings import Settings
from python_models.data.knowledge.graphs import read_graph
from python_models.soft_paths.hops.knowledge import NODES
from python_models.soft_paths.task.knowledge.family import ON_TRIPLES
from python_models.soft_paths.task.knowledge.following import Task, carry_out
from python_models.soft_paths.task.knowledge.routes import Program, Route

EXAMPLE = Path(__file__).parents[3] / "examples" / "films"
pytestmark = pytest.mark.xdist_group("films")
# Training met none of these names.
FACTS = """\
Alien|directed_by|Ridley Scott
Gladiator|directed_by|Ridley Scott
$x^2$|directed_by|Ridley Scott
Avatar|directed_by|James Cameron
Alien|starring|Weaver
Avatar|starring|Weaver
Gladiator|starring|Crowe
Alien|budget|11
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("films") / "run"
    python_models.train("soft-paths", data=EXAMPLE, out=out, steps=250, guide_dim=32, word_dim=32)
    return out


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "graph.txt").write_text(FACTS)
    return tmp_path / "graph.txt"


@pytest.mark.parametrize(
    ("question", "right"),
    [
        ("Who directed [Alien]?", {"Ridley Scott"}),
        ("Which films did james cameron direct?", {"Avatar"}),
        ("Which films share a director with Alien?", {"Gladiator", "$x^2$"}),
        ("Who acted in the films that share a director with Alien?", {"Crowe"}),
        ("Which films were directed by Ridley Scott and star Weaver?", {"Alien"}),
        ("How many films star Weaver?", {"2"}),
        ("Did Ridley Scott direct Alien?", {"yes"}),
        ("Did Ridley Scott direct Avatar?", {"no"}),
    ],
)
def test_it_answers_from_facts_that_training_never_had(run, graph, question, right):
    found = python_models.load(run).predict(question, scene=graph)
    assert {text for text, _ in found.answers} == right
    assert found.answers[0] == (found.answer, found.probability) and found.probability > 0.5


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("Who directed [Alein]?", "the nearest are 'Alien'"),
        ("Who directed Gladiatr?", "the nearest to 'gladiatr' are 'Gladiator'"),
        ("Who directed Weaver?", "no fact of the graph"),
        ("Who directed the films that share a director with the films that star Weaver?", "longer path"),
    ],
)
def test_what_it_cannot_answer_is_refused_with_the_cause(run, graph, question, cause):
    with pytest.warns(InputWarning, match=cause):
        found = python_models.load(run).predict(question, scene=graph)
    assert (found.answer, found.answers) == (None, ())


def test_unknown_words_a_missing_graph_and_options(run, graph):
    model = python_models.load(run)
    with pytest.raises(InputError, match="not trained on 'wrote'"):
        model.predict("Who wrote Alien?", scene=graph)
    with pytest.raises(InputError, match="needs a --scene"):
        model.predict("Who directed Alien?")
    assert model.predict("Which films star Weaver?", scene=graph, options=["X", "AVATAR"]).answer == "AVATAR"


def test_the_scores_are_those_of_the_predictions(run, graph):
    rows = ["Which films star Weaver?,Alien|Avatar", "Who acted in Alien?,Weaver|Crowe|Alien"]
    rows += ["Who directed Alien?,Crowe", "Who directed [Dune]?,Crowe"]
    table, out = graph.with_name("test.csv"), graph.with_name("answers.json")
    table.write_text("\n".join(["question,answer", *rows]))
    scores = python_models.evaluate(run, data=graph.parent, split="test", predictions=out)
    assert (scores["accuracy"], scores["f1"], scores["refused"]) == (0.5, (1 + 0.5) / 4, 1)
    written = json.loads(out.read_text())
    assert (written["1"], written["2"], written["3"]) == ("Weaver", "Ridley Scott", None)
    with pytest.warns(InputWarning, match="Dune"):
        answered = python_models.load(run).predict_table(table)
    assert ["|".join(dict(found.answers)) or None for _, found in answered] == list(written.values())


def test_explain_prints_each_chain_and_draws_only_those(run, graph, capsys):
    question, picture = "Which films share a director with Alien?", graph.with_name("why.svg")
    main(["explain", str(run), "--scene", str(graph), "--question", question, "--out", str(picture)])
    assert "Alien -directed_by-> Ridley Scott <-directed_by- Gladiator" in capsys.readouterr().out
    _, figure, details = python_models.load(run).explanation(question, scene=graph)
    facts = {"|".join(fact) for chain in details["chains"] for fact in chain["facts"]}
    assert facts == set(FACTS.splitlines()[:3])
    drawn = {text.get_text() for text in figure.axes[0].texts} - {"", "directed_by"}
    assert drawn == {"Alien", "Ridley Scott", "Gladiator", "$x^2$"}


def test_two_paths_meet_without_a_detour(run, graph):
    question = "Which films were directed by Ridley Scott and star Weaver?"
    chains = python_models.load(run).explanation(question, scene=graph).details["chains"]
    assert [one["text"] for one in chains] == [
        "Ridley Scott <-directed_by- Alien",
        "Weaver <-starring- Alien",
    ]


def test_a_run_is_resumed_and_fine_tuned(run, tmp_path):
    tuned = python_models.train("soft-paths", data=EXAMPLE, out=tmp_path / "tuned", init=run, steps=1)
    shutil.copytree(run, tmp_path / "more")
    resumed = python_models.train("soft-paths", data=EXAMPLE, out=tmp_path / "more", resume=True, steps=251)
    assert min(tuned.metrics["f1"], resumed.metrics["f1"]) > 0.95
    with pytest.raises(InputError, match="--init cannot carry"):
        python_models.train("soft-paths", data=EXAMPLE, out=tmp_path / "other", init="soft-paths-clevr")


def write_rings(folder, sizes, hops):
    """Rings of people, in which each one's boss is the next."""
    rows = ["graph,question,answer"]
    for ring, size in enumerate(sizes):
        (folder / f"{ring}.tsv").write_text("".join(f"P{n}\tboss\tP{(n + 1) % size}\n" for n in range(size)))
        rows += [
            f"{ring}.tsv,Who is {'the boss of ' * k}P{n}?,P{(n + k) % size}" for n in range(9) for k in hops
        ]
    (folder / "train.csv").write_text("\n".join(rows))


def test_four_hops_are_learned_on_many_graphs_and_five_are_refused(tmp_path):
    write_rings(tmp_path, [11, 12, 13], hops=range(1, 6))
    model = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=200, guide_dim=32)
    asked = [f"Who is {'the boss of ' * hops}P9?" for hops in range(1, 6)]
    with pytest.warns(InputWarning, match="more than 4 hops"):
        found = model.predict(asked, scene=tmp_path / "0.tsv")
    assert [one.answer for one in found] == ["P10", "P0", "P1", "P2", None]


def test_a_large_graph_is_walked_apart_from_small_ones(run, tmp_path):
    write_rings(tmp_path, [11, 2000, 12], hops=[1])
    data = ON_TRIPLES.read_training(tmp_path, None, Settings(), None)
    batches = ON_TRIPLES.batches(python_models.load(run)._trained, data, 1)
    _, parts = batches.make(np.arange(len(data.usable)))
    assert [part.graphs for part in parts] == [[0, 2], [1]]


def test_each_answer_has_the_chance_of_the_moves_that_reach_it(run, graph):
    trained, facts = python_models.load(run)._trained, read_graph(graph)
    along = {name: 3 + number for number, name in enumerate(trained.saved.schema.relations)}
    route = Route([{along["directed_by"]: 0.3, along["starring"]: 0.7}])
    task = Task(facts, [facts.number["Alien"]], Program([route], Route([]), NODES, 1.0, 1.0))
    ((_, nodes),) = carry_out(trained, [task])
    assert [(facts.names[node], chance) for node, chance in nodes.items()] == [
        ("Weaver", pytest.approx(0.7)),
        ("Ridley Scott", pytest.approx(0.3)),
    ]


def write_facts(folder, facts, rows):
    (folder / "graph.tsv").write_text("".join("\t".join(fact) + "\n" for fact in facts))
    (folder / "train.csv").write_text("\n".join(["question,answer", *dict.fromkeys(rows)]))
    return folder / "graph.tsv"


def quickly_trained(folder, steps):
    return python_models.train("soft-paths", data=folder, out=folder / "run", steps=steps, guide_dim=32)


def test_a_hop_after_two_paths_meet_starts_only_from_where_they_meet(tmp_path):
    rng = Random(0)
    films = [(f"D{rng.randrange(30)}", f"G{rng.randrange(4)}", f"A{rng.randrange(25)}") for _ in range(150)]
    relations = "director", "genre", "actor"
    facts = [(f"F{n}", *fact) for n, film in enumerate(films) for fact in zip(relations, film, strict=True)]
    cast = {film[:2]: {other[2] for other in films if other[:2] == film[:2]} for film in films}
    rows = [f"Who acted in the {genre} films of {who}?,{'|'.join(own)}" for (who, genre), own in cast.items()]
    graph = write_facts(tmp_path, facts, rows)
    model = quickly_trained(tmp_path, 150)
    assert model.metrics["f1"] == 1
    director, genre, actor = films[0]
    chains = model.explanation(f"Who acted in the {genre} films of {director}?", scene=graph).details[
        "chains"
    ]
    through = {(one["facts"][0][0], one["answer"]) for one in chains}
    assert actor in {answer for _, answer in through}
    assert all(films[int(film[1:])] == (director, genre, answer) for film, answer in through)


def test_a_yes_or_no_about_one_node_needs_exactly_one_and_a_count_does_not(tmp_path):
    rng = Random(0)
    state = {f"N{n}": rng.choice(["Full", "Idle", "Broken"]) for n in range(120)}
    feeders = {name: rng.sample(list(state), number % 3) for number, name in enumerate(state)}
    facts = [(name, "state", own) for name, own in state.items()]
    facts += [(feeder, "feeds", name) for name, own in feeders.items() for feeder in own]
    rows = [f"How many nodes feed {name}?,{len(own)}" for name, own in feeders.items()]
    rows += [
        f"Is the node that feeds {name} {asked}?,{'yes' if state[own[0]] == asked else 'no'}"
        for name, own in feeders.items()
        for asked in ("Full", "Idle", "Broken")
        if len(own) == 1
    ]
    graph = write_facts(tmp_path, facts, rows)
    model = quickly_trained(tmp_path, 200)
    assert model.predict(f"Is the node that feeds N1 {state[feeders['N1'][0]]}?", scene=graph).answer == "yes"
    assert model.predict("How many nodes feed N2?", scene=graph).answer == "2"
    for name, cause in (("N2", r"several nodes \(2\) fit"), ("N0", "no node fits")):
        with pytest.warns(InputWarning, match=cause):
            assert model.predict(f"Is the node that feeds {name} Full?", scene=graph).answer is None


def test_a_spelled_relation_needs_no_training_and_may_stand_for_its_namesakes(tmp_path):
    relations = [f"/things/thing/{word}_of_{other}" for word in "abcdefgh" for other in "stuvwxyz"]
    facts = [(f"T{n}", relation, f"V{n}") for n, relation in enumerate(relations)]
    rows = [f"What is the {relation.split('/')[-1]} of {head}?,{tail}" for head, relation, tail in facts]
    facts += [("Song", "/music/track/a_of_s", "Singer"), ("Song", "/music/track/lyricist", "Poet")]
    graph = write_facts(tmp_path, [*facts, ("Lyricist", "/music/track/lyricist", "Singer")], rows)
    asked = ["What is the lyricist of Song?", "What is the a of s of Song?"]
    found = quickly_trained(tmp_path, 60).predict(asked, scene=graph)
    assert [one.answer for one in found] == ["Poet", "Singer"]
