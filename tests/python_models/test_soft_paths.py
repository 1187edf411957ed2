import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from python_models import families
from python_models.data.graph import cog, datasets
from python_models.data.graph.schema import Schema
from python_models.soft_paths import SoftPathConfig, SoftPathModel, sets
from python_models.soft_paths.batches import Batcher
from python_models.soft_paths.scoring import summarize
from python_models.training.run import SHIPPED
from tests.support import zoo
from tests.support.training import assert_backends_train_alike

SCENE = Path(__file__).parents[2] / "examples" / "scene.json"
LOGICAL = {
    "paths": 6,
    "length": 2,
    "destinations": "softmax",
    "compass": True,
    "heads": ("query", "verify", "point"),
}
CONFIGS = [{}, {"guide": "conv"}, {"directions": "question"}, {"slots": "alike", "reading_order": 6}, LOGICAL]
CONFIGS += [{"length": 1}, {"heads": ("learned",)}, {"reasoning": "question"}, {"reasoning": "nodes"}]
COG_SCENE = {
    "epochs": 2,
    "objects": [
        {"color": "red", "shape": "circle", "location": [0.2, 0.3], "epochs": 0, "is_distractor": False},
        {"color": "blue", "shape": "square", "location": [0.8, 0.7], "epochs": [0, 1], "is_distractor": True},
    ],
}


def build(clevr, **changes):
    data = datasets.load(clevr, "train")
    return SoftPathModel(SoftPathConfig(**changes), Schema.of(data)), Batcher(data, Schema.of(data))


def answer(vrzoo, question, scene=SCENE, model="soft-paths-clevr"):
    return vrzoo.json("predict", model, "--scene", scene, "--question", question)["answer"]


@pytest.mark.parametrize("changes", CONFIGS, ids=str)
def test_padding_changes_no_answer(clevr, changes):
    (model, batcher), index = build(clevr, **changes), np.arange(0, 96, 7)
    alone = torch.cat([model(batcher(np.array([i]))).prediction.words for i in index])
    torch.testing.assert_close(model(batcher(index)).prediction.words, alone, rtol=1e-4, atol=1e-6)
    assert (alone >= -1e-6).all() and (alone.sum(1) <= 1 + 1e-5).all()


def test_reference_and_fused_losses_agree_over_twenty_steps(clevr):
    batcher = build(clevr)[1]

    def loss(model):
        batch, targets = batcher.with_targets(torch.randint(96, (8,)).numpy())
        return -(model(batch).prediction.likelihood(targets) + 1e-6).log().mean()

    assert_backends_train_alike(lambda: build(clevr)[0], loss)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_the_count_distribution_sums_over_all_subsets(chances):
    expected = [0] * (len(chances) + 1)
    for members in itertools.product((0, 1), repeat=len(chances)):
        expected[sum(members)] += math.prod(p if m else 1 - p for m, p in zip(members, chances, strict=True))
    assert sets.count_distribution(torch.tensor(chances)).tolist() == pytest.approx(expected, abs=1e-6)


def test_cog_skips_invalid_frames_and_averages_over_tasks(tmp_path):
    records = [
        COG_SCENE | {"family": "GetColor", "question": "color of now square", "answers": ["blue", "blue"]},
        COG_SCENE
        | {"family": "Go", "question": "point last1 red circle", "answers": ["invalid", [0.2, 0.3]]},
    ]
    zoo.write_lines(tmp_path / "val_4_3_1" / "cog_0.json", records)
    data = datasets.load(tmp_path, "val")
    assert (data.nodes.tolist(), data.frame.tolist()) == ([2, 3, 3], [0, 1, 1])
    scores = summarize("cog", data, np.array([True, False, True]))
    assert (scores["accuracy"], scores["groups"]) == (0.75, {"attributes": 0.5, "pointing": 1})
    assert not any("distractor" in value for value in data.values)


def test_fitting_gqa_scene_graphs(tmp_path, vrzoo):
    run = vrzoo.train(
        "soft-paths",
        zoo.gqa(tmp_path),
        tmp_path / "run",
        "batch_size=12",
        "warmup_steps=5",
        "learning_rate=0.01",
        steps=150,
    )
    scores = vrzoo.json("evaluate", run, "--data", tmp_path)
    assert (scores["accuracy"], scores["majority"]["accuracy"]) == (1, pytest.approx(1 / 3))


def test_fitting_ai2d_diagrams(tmp_path, vrzoo):
    names = ["egg", "larva", "pupa", "moth"]
    for number, order in enumerate(itertools.islice(itertools.permutations(names), 0, 24, 4)):
        text = {f"T{i}": {"rectangle": [[i, 0], [i + 1, 1]], "value": name} for i, name in enumerate(order)}
        links = {
            f"R{i}": {"category": "interObjectLinkage", "origin": f"T{i}", "destination": f"T{i + 1}"}
            for i in range(3)
        }
        asked = {
            f"What follows {a}?": {"answerTexts": names, "correctAnswer": names.index(b)}
            for a, b in itertools.pairwise(order)
        }
        zoo.write(
            tmp_path / "annotations" / f"{number}.png.json",
            {"blobs": {}, "text": text, "relationships": links},
        )
        zoo.write(tmp_path / "questions" / f"{number}.png.json", {"questions": asked})
    settings = "split=all", "batch_size=18", "warmup_steps=5", "learning_rate=0.01", "guide_dim=16"
    run = vrzoo.train("soft-paths", tmp_path, tmp_path / "run", *settings, steps=200)
    assert vrzoo.json("evaluate", run, "--data", tmp_path, "--split", "all")["accuracy"] == 1


@pytest.mark.parametrize(("study", "rows"), [("path-length", 2), ("transfer", 4)])
def test_each_study_gives_a_table_and_a_plot(tmp_path, vrzoo, clevr, study, rows):
    vrzoo("study", study, "--data", clevr, "--out", tmp_path, "--lengths", 1, 2, "--set", "steps=2")
    assert len(json.loads((tmp_path / f"{study}.json").read_text())["accuracy"]) == rows
    assert np.asarray(Image.open(tmp_path / f"{study}.png")).std() > 5


@pytest.mark.parametrize("name", ["soft-paths-clevr", "soft-paths-cog"])
def test_shipped_models_are_small_and_say_how_they_were_trained(name):
    assert sum(path.stat().st_size for path in (SHIPPED / name).iterdir()) < 2e6
    assert json.loads((SHIPPED / name / "config.json").read_text())["command"].startswith(
        "vrzoo train soft-paths"
    )
    assert families.load(name).dataset == name.rpartition("-")[2]


@zoo.needs_samples
@pytest.mark.parametrize(
    ("name", "folder", "least"), [("clevr", "clevr-genuine", 0.995), ("cog", "cog", 0.99)]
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
    ],
)
def test_typed_questions(vrzoo, question, expected):
    assert answer(vrzoo, question) == expected


def test_typed_questions_about_cog(tmp_path, vrzoo):
    scene = zoo.write(tmp_path / "scene.json", COG_SCENE)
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
    assert "1 to 512" in vrzoo.refusal(*command, "cube " * 600, "--scene", SCENE)


def test_the_drawn_path_ends_on_the_answer(tmp_path, vrzoo):
    question = "What color is the small sphere that is left of the big metal cube?"
    drawn = vrzoo.json(
        "explain", "soft-paths-clevr", "--scene", SCENE, "--question", question, "--out", tmp_path / "a.svg"
    )
    assert (
        json.loads(SCENE.read_text())["objects"][np.argmax(drawn["paths"][0]["mass"][-1])]["color"] == "cyan"
    )
    assert (tmp_path / "a.svg").stat().st_size > 10000
