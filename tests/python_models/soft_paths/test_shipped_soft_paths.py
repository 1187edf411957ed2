"""The shipped soft-path models: their accuracy, and what a user gets by asking them."""

import json
import math
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import python_models
from python_models.api.stored import SHIPPED, load_trained
from python_models.core.errors import InputWarning
from python_models.data.graph import clevr, cog
from tests.support import zoo

SCENE = Path(__file__).parents[3] / "examples" / "scene.json"


@pytest.fixture(scope="module")
def model():
    return python_models.load("soft-paths-clevr")


def answer(vrzoo, question, scene=SCENE, model="soft-paths-clevr"):
    return vrzoo.json("predict", model, "--scene", scene, "--question", question)["answer"]


@pytest.mark.parametrize("name", ["soft-paths-clevr", "soft-paths-cog"])
def test_shipped_models_are_small_and_say_how_they_were_trained(name):
    assert sum(path.stat().st_size for path in (SHIPPED / name).iterdir()) < 2e6
    assert json.loads((SHIPPED / name / "config.json").read_text())["command"].startswith(
        "vrzoo train soft-paths"
    )
    assert load_trained(name).dataset == name.rpartition("-")[2]


@zoo.needs_samples
@pytest.mark.parametrize(
    ("name", "folder", "least"),
    [("clevr", "clevr-genuine", 0.995), ("clevr", "closure", 0.995), ("cog", "cog", 0.99)],
)
def test_shipped_accuracy(vrzoo, name, folder, least):
    assert (
        vrzoo.json("evaluate", f"soft-paths-{name}", "--data", zoo.SHARED / "data" / folder)["accuracy"]
        > least
    )


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What color is the small sphere that is left of the big metal cube?", "cyan"),
        ("how many cylinders are there", "2"),
        ("Are there more spheres than cubes?", "yes"),
        ("What color is the large rubber sphere?", None),
        ("How many things are left of the blue cube?", None),
        ("Is the cube red?", "yes"),
        ("Is the cube green?", "no"),
        ("What colour is the rubber ball?", "cyan"),
        ("How many things are there?", "6"),
        ("How many spheres and cubes are there?", "4"),
        ("Is there a blue thing or a cylinder?", "yes"),
        ("How big is the purple cylinder?", "small"),
        ("There is a red box. What is it made of?", "metal"),
        ("How many things are in front of the cube?", "2"),
        ("Is the ball left of the cube red?", "no"),
        ("Is the ball left of the cube cyan?", "yes"),
        ("Is the cyan ball left of the cube?", "yes"),
        ("Is the cube large or small?", "large"),
        ("Is the green thing a cube, a ball or a cylinder?", "cylinder"),
        ("Is the cube green or blue?", None),
        ("How many objects are spheres?", "3"),
    ],
)
def test_typed_questions(vrzoo, question, expected):
    assert answer(vrzoo, question) == expected


UNFAMILIAR = "wording is unfamiliar"
TRUTHS = {"yes", "no"}
COUNTS = set("0123456")


@pytest.mark.parametrize(
    ("question", "changes", "cause", "guesses"),
    [
        # The scene has an answer, or one for each thing that fits, and no other will do.
        ("Are the cylinders the same color?", {}, UNFAMILIAR, {"no"}),
        ("Is the cylinder that is left of the cube behind the cyan ball?", {}, UNFAMILIAR, {"yes"}),
        ("Count the cubes and spheres left of the gray ball", {}, UNFAMILIAR, {"3"}),
        (
            "What color is the sphere?",
            {},
            r"several things \(3\) fit 'the sphere'",
            {"cyan", "yellow", "gray"},
        ),
        ("What is left of the cube?", {}, "several things", {"sphere", "cylinder"}),
        # No answer is right, so a guess need only be of the kind that was asked for.
        ("Cube the of left color what?", {}, UNFAMILIAR, TRUTHS | set(clevr.MEANINGS)),
        ("Is the sphere cyan?", {}, "several things", TRUTHS),
        ("Is the ball left of the cube?", {}, "several things", TRUTHS),
        ("How many things are left of the cylinder?", {}, "several things", COUNTS),
        ("There is a cylinder; how many things are left of it?", {}, "several things", COUNTS),
        ("Is the blue cube large?", {}, "nothing in the scene fits 'the blue cube'", TRUTHS),
        (
            "Is the cube the same size as the brown ball?",
            {},
            "nothing in the scene fits 'the brown ball'",
            TRUTHS,
        ),
        ("How many things are left of it?", {}, "refers to nothing", COUNTS),
        ("How many things are left of the cube?", {"relationships": {}}, "needs the relation 'left'", COUNTS),
        (
            "Is the cube behind the cyan ball?",
            {"directions": {"left": [-1, 0, 0]}},
            "the relation 'behind'",
            TRUTHS,
        ),
    ],
)
def test_what_cannot_be_answered_as_asked_is_refused_unless_a_guess_is_allowed(
    model, question, changes, cause, guesses
):
    scene = json.loads(SCENE.read_text()) | changes
    with pytest.warns(InputWarning, match=cause):
        refused = model.predict(question, scene=scene)
    with pytest.warns(InputWarning, match=cause):
        guessed = model.predict(question, scene=scene, allow_unknown=True)
    assert (refused.answer, refused.probability) == (None, None) and re.search(cause, str(refused))
    assert guessed.answer in guesses


def test_a_scene_need_not_have_the_relations_that_a_question_does_not_use(model):
    scene = json.loads(SCENE.read_text())
    assert model.predict("How many cubes are there?", scene=scene | {"relationships": {}}).answer == "1"
    in_a_row = [thing | {"3d_coords": [x, 0, 0]} for x, thing in enumerate(scene["objects"])]
    asked = [f"How many things are {side} the cube?" for side in ("behind", "right of")]
    assert [found.answer for found in model.predict(asked, scene=scene | {"objects": in_a_row})] == ["0", "5"]


def test_a_graph_files_edge_also_gives_its_opposite(model):
    first, second = (
        {key: thing[key] for key in clevr.ATTRIBUTES}
        for thing in json.loads(SCENE.read_text())["objects"][:2]
    )
    graph = {"nodes": {"p": first, "q": second}, "edges": [["q", "left", "p"]]}
    asked = ["What color is the thing left of the cube?", "What color is the thing right of the ball?"]
    assert [found.answer for found in model.predict(asked, scene=graph)] == ["cyan", "red"]


def random_scene(rng):
    values = {}
    for value in clevr.WORDS_FOR:
        values.setdefault(value.partition("=")[0], []).append(value.partition("=")[2])
    count = rng.randint(3, 7)
    places = zip(rng.sample(range(count), count), rng.sample(range(count), count), strict=True)
    things = [
        {key: rng.choice(own) for key, own in values.items()} | {"3d_coords": [*at, 0]} for at in places
    ]
    return json.loads(SCENE.read_text()) | {"objects": things}


@pytest.mark.filterwarnings("ignore::python_models.InputWarning")
def test_a_question_about_one_thing_is_answered_rightly_just_where_one_thing_fits(model):
    rng = random.Random(0)
    sides = {"left of": (0, -1), "right of": (0, 1), "in front of": (1, -1), "behind": (1, 1)}
    questions, scenes, expected = [], [], []
    for _ in range(400):
        scene = random_scene(rng)
        subject, anchor, other = (rng.choice(scene["objects"]) for _ in range(3))
        side, (axis, sign) = rng.choice(list(sides.items()))
        anchors = [thing for thing in scene["objects"] if thing["color"] == anchor["color"]]
        fitting = [
            thing
            for thing in scene["objects"]
            if thing["shape"] == subject["shape"]
            and sign * (thing["3d_coords"][axis] - anchor["3d_coords"][axis]) > 0
        ]
        key = rng.choice(["color", "size", "material"])
        questions.append(f"Is the {subject['shape']} {side} the {anchor['color']} thing {other[key]}?")
        scenes.append(scene)
        is_clear = len(anchors) == len(fitting) == 1
        expected.append(("yes" if fitting[0][key] == other[key] else "no") if is_clear else None)
    assert min(map(expected.count, ("yes", "no", None))) > 10
    assert [found.answer for found in model.predict(questions, scene=scenes)] == expected


@pytest.mark.filterwarnings("ignore::python_models.InputWarning")
def test_the_score_is_that_of_the_answers_with_a_refusal_as_wrong(model, tmp_path):
    """Each question is a group of its own, so that one wrong answer cannot make up for another."""
    asked = [
        ("counted", "How many things are in front of the cube?", "2"),
        ("reworded", "Is the cube big or tiny?", "large"),
        ("mislabelled", "Is the cube red?", "no"),
        ("ambiguous", "Is the sphere cyan?", "no"),
        ("unknown", "Is there a nice cube?", "yes"),
    ]
    records = [
        {"image_index": 0, "question": text, "answer": label, "program": [{"function": group}]}
        for group, text, label in asked
    ]
    zoo.write(tmp_path / "CLEVR_val_questions.json", {"questions": records})
    zoo.write(tmp_path / "CLEVR_val_scenes.json", {"scenes": [json.loads(SCENE.read_text())]})
    scores = python_models.evaluate(model, data=tmp_path)
    assert scores["groups"] == {"counted": 1, "reworded": 1, "mislabelled": 0, "ambiguous": 0, "unknown": 0}
    assert (scores["accuracy"], scores["refused"]) == (0.4, 2)


def test_an_older_run_on_clevr_refuses_unfamiliar_wording_too(tmp_path):
    run = shutil.copytree(SHIPPED / "soft-paths-clevr", tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    config["details"]["experience"] = {
        "followers": {"<start> <start> <start> <start>": "is"},
        "parts_of_speech": {},
    }
    zoo.write(run / "config.json", config)
    with pytest.warns(InputWarning, match="wording is unfamiliar"):
        answers = python_models.load(run).predict(
            ["How many cubes are there?", "Cube the what?"], scene=SCENE
        )
    assert [found.answer for found in answers] == ["1", None]


def test_a_list_of_questions_gives_the_same_answers_without_a_doubt():
    model = python_models.load("soft-paths-clevr")
    questions = ["Is the cube red?", "How many things are behind the small sphere that is left of the cube?"]
    together = model.predict(questions, scene=SCENE)
    assert [(a.answer, a.warnings) for a in together] == [("yes", ()), ("4", ())]
    assert [a.probability for a in together] == pytest.approx(
        [model.predict(q, scene=SCENE).probability for q in questions], abs=1e-5
    )


def test_typed_questions_about_cog(tmp_path, vrzoo):
    scene = zoo.write(tmp_path / "scene.json", zoo.COG_SCENE)
    assert answer(vrzoo, "color of now square", scene, "soft-paths-cog") == "blue"
    assert (
        math.dist(answer(vrzoo, "point latest red circle", scene, "soft-paths-cog"), (0.2, 0.3))
        < cog.POINTING_RADIUS
    )


def test_unusual_input_gets_a_sensible_answer_or_a_message(tmp_path, vrzoo):
    scene = json.loads(SCENE.read_text())
    empty, crowded, huge = (
        zoo.write(tmp_path / f"{n}.json", scene | {"objects": scene["objects"] * n}) for n in (0, 17, 200)
    )
    assert answer(vrzoo, "How many cubes are there?", empty) == "0"
    assert answer(vrzoo, "Are there any red things?", empty) == "no"
    assert answer(vrzoo, "How many cylinders are there?", crowded) == "more than 10"
    assert answer(vrzoo, "What color is the cube?", crowded) is None
    command = "predict", "soft-paths-clevr", "--question"
    assert "the limit is 1,024" in vrzoo.refusal(*command, "Is there a cube?", "--scene", huge)
    assert "'cubbe' in the question (it knows 'cube')" in vrzoo.refusal(
        *command, "Is there a cubbe?", "--scene", SCENE
    )
    far = zoo.write(
        tmp_path / "far.json", scene | {"objects": [scene["objects"][0] | {"3d_coords": [1e39, 0, 0]}]}
    )
    assert "must be finite" in vrzoo.refusal(*command, "Is there a cube?", "--scene", far)
    assert "1 to 512" in vrzoo.refusal(*command, "cube " * 600, "--scene", SCENE)


def test_the_drawn_path_ends_on_the_answer(tmp_path, vrzoo):
    question = "What color is the small sphere that is left of the big metal cube?"
    drawn = vrzoo.json(
        "explain", "soft-paths-clevr", "--scene", SCENE, "--question", question, "--out", tmp_path / "a.svg"
    )
    assert (
        json.loads(SCENE.read_text())["objects"][np.argmax(drawn["paths"][0]["mass"][-1])]["color"] == "cyan"
    )
    steps = {entry["word"]: entry["step"] for entry in drawn["words"]}
    assert (steps["cube"], steps["what"]) == ("filter", "skip") and "move: left" in steps.values()
    assert (tmp_path / "a.svg").stat().st_size > 10000
