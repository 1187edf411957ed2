"""The shipped soft-path models: their accuracy, and what a user gets by asking them."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import python_models
from python_models import InputError, families
from python_models.data.graph import cog
from python_models.errors import InputWarning
from python_models.training.run import SHIPPED
from tests.support import zoo

SCENE = Path(__file__).parents[2] / "examples" / "scene.json"


def answer(vrzoo, question, scene=SCENE, model="soft-paths-clevr"):
    return vrzoo.json("predict", model, "--scene", scene, "--question", question)["answer"]


def test_word_steps_of_another_design_are_refused_rather_than_misread(tmp_path):
    run = shutil.copytree(SHIPPED / "soft-paths-clevr", tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    del config["details"]["config"]["word_dropout"]
    zoo.write(run / "config.json", config)
    with pytest.raises(InputError, match="train it again with: vrzoo train soft-paths"):
        python_models.load(run)


@pytest.mark.parametrize("name", ["soft-paths-clevr", "soft-paths-cog"])
def test_shipped_models_are_small_and_say_how_they_were_trained(name):
    assert sum(path.stat().st_size for path in (SHIPPED / name).iterdir()) < 2e6
    assert json.loads((SHIPPED / name / "config.json").read_text())["command"].startswith(
        "vrzoo train soft-paths"
    )
    assert families.load(name).dataset == name.rpartition("-")[2]


@zoo.needs_samples
@pytest.mark.parametrize(
    ("name", "folder", "least"),
    [("clevr", "clevr-genuine", 0.995), ("clevr", "closure", 0.99), ("cog", "cog", 0.99)],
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
    ],
)
def test_typed_questions(vrzoo, question, expected):
    assert answer(vrzoo, question) == expected


@pytest.mark.parametrize(
    ("question", "changes", "doubt"),
    [
        ("Cube the of left color what?", {}, "wording is unfamiliar"),
        ("Is the ball left of the cube red?", {}, "no question with 'left of the cube red'"),
        ("What color is the sphere?", {}, "several things"),
        ("Is there an orange cube?", {}, "not trained on 'orange'"),
        ("How many things are left of the cube?", {"relationships": {}}, "no relation .*'left'"),
        (
            "How many things are behind the cube?",
            {"directions": {"left": [-1, 0, 0]}},
            "no relation 'behind'",
        ),
        ("How many things are left of the cube?", {"directions": {"west": [-1, 0, 0]}}, "'west'"),
    ],
)
def test_a_doubtful_answer_comes_with_a_warning(question, changes, doubt):
    with pytest.warns(InputWarning):
        found = python_models.load("soft-paths-clevr").predict(
            question, scene=json.loads(SCENE.read_text()) | changes, allow_unknown=True
        )
    assert any(re.search(doubt, warning) for warning in found.warnings), found.warnings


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
    assert answer(vrzoo, "What color is the cube?", crowded) == "red"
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
