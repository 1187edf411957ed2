import itertools
import json
import math
import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

import python_models
from python_models import InputError, families
from python_models.data.graph import cog, datasets, everyday
from python_models.data.graph.graphs import GraphQuestions, Question
from python_models.data.graph.scene_files import read_scene
from python_models.data.graph.schema import Schema
from python_models.errors import InputWarning
from python_models.soft_paths import SoftPathConfig, SoftPathModel
from python_models.soft_paths.batches import Batcher
from python_models.soft_paths.scoring import majority_answers, mark_majority, summarize
from python_models.soft_paths.task import Training
from python_models.training import loading
from python_models.training.run import SHIPPED
from tests.support import fake_cuda, zoo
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
CONFIGS += [{"form": "steps"}, {"form": "paper"}, {"form": "paper", "length": 1}]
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


@pytest.mark.parametrize("form", ["slots", "steps"])
def test_reference_and_fused_losses_agree_over_twenty_steps(clevr, form):
    batcher = build(clevr)[1]

    def loss(model):
        batch, targets = batcher.with_targets(torch.randint(96, (8,)).numpy())
        return -(model(batch).prediction.likelihood(targets) + 1e-6).log().mean()

    assert_backends_train_alike(lambda: build(clevr, form=form)[0], loss)


@pytest.mark.parametrize("form", ["slots", "steps", "hops"])
def test_a_step_compiles_whole_and_never_waits_for_the_device(clevr, form):
    folder = SCENE.parent / "graphs" if form == "hops" else clevr
    _, config, _ = Training.plan(
        "soft-paths", folder, {"form": form, "guide": "lstm" if form == "steps" else "conv"}
    )
    data = datasets.load(folder, "val")
    schema = Training.describe(config, data).schema
    model = SoftPathModel(config, schema)  # with convolutions, as PyTorch does not trace an LSTM
    batch, targets = Batcher(data, schema).with_targets(np.arange(3))
    torch.compiler.reset()

    def likelihood(forward):
        torch.manual_seed(0)  # of the word dropout
        return forward(batch, False).prediction.likelihood(targets)

    torch.testing.assert_close(
        likelihood(torch.compile(model, fullgraph=True, backend="eager")), likelihood(model)
    )
    with fake_cuda.fake_cuda():
        fake_cuda.move(model)
        batch, targets = loading.send((batch, targets), fake_cuda.DEVICE)
        with fake_cuda.NoHostTraffic():
            out = model(batch)
            (out.prediction.likelihood(targets).sum() + out.penalty).backward()


def test_sentences_are_taken_in_order_and_each_is_read_backwards(clevr):
    scene = next(datasets.read_examples(clevr, "val"))[0]
    data = GraphQuestions([(scene, [Question(text, "yes") for text in ("a b c; d e; f g", "a b;", "; a")])])
    model = SoftPathModel(SoftPathConfig(form="steps"), Schema.of(data))
    journey = model(Batcher(data, model.schema)(np.arange(3))).journey
    assert [row[:n] for row, n in zip(journey.order.tolist(), (9, 3, 2), strict=True)] == [
        [2, 1, 0, 3, 5, 4, 6, 8, 7],
        [2, 1, 0],
        [0, 1],
    ]
    keeps, recalls = journey.operations[0, :, 5:].sum(1), journey.operations[0, :, 4]
    assert keeps.tolist() == pytest.approx([0, 0, 0, 1, 0, 0, 1, 0, 0])
    assert (recalls > 0).tolist() == [False] * 4 + [True, True, False, True, True]


def test_word_dropout_acts_in_training_alone(clevr):
    model, batcher = build(clevr, form="steps", word_dropout=0.5)
    batch = batcher(np.arange(8))
    plain = SoftPathModel(SoftPathConfig(form="steps"), model.schema)
    plain.load_state_dict(model.state_dict())
    expected = plain(batch).prediction.words
    assert not torch.equal(model(batch).prediction.words, expected)
    assert torch.equal(model.eval()(batch).prediction.words, expected)


def test_word_steps_of_another_design_are_refused_rather_than_misread(tmp_path):
    run = shutil.copytree(SHIPPED / "soft-paths-clevr", tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    del config["details"]["config"]["word_dropout"]
    zoo.write(run / "config.json", config)
    with pytest.raises(InputError, match="train it again with: vrzoo train soft-paths"):
        python_models.load(run)


def test_the_papers_form_has_untied_steps_and_sees_an_edges_source(clevr):
    _, config, _ = Training.plan("soft-paths", clevr, {"form": "paper"})
    model, batcher = build(clevr, **msgspec.structs.asdict(config))
    batch, targets = batcher.with_targets(np.arange(8))
    model(batch).prediction.likelihood(targets).sum().backward()
    assert (config.guide, config.directions, model.builder.edge_names) == (
        "conv",
        "question",
        model.schema.relations,
    )
    for weight in (model.traveler.source, model.traveler.walk.weight):
        assert len(weight) == config.length - 1 and weight.grad.flatten(1).any(1).all()
    assert model.heads.learned.mlp[-1].weight.grad.any()


def test_older_commands_for_clevr_still_mean_the_slots(clevr):
    forms = [
        Training.plan("soft-paths", clevr, given)[1].form
        for given in ({}, {"shortcuts_from": 0.55}, {"length": 2})
    ]
    assert forms == ["steps", "slots", "slots"]
    with pytest.warns(InputWarning, match="hidden has no effect"):
        Training.plan("soft-paths", clevr, {"form": "steps", "hidden": 7})
    with pytest.raises(InputError, match="choice is for AI2D"):
        Training.plan("soft-paths", clevr, {"heads": "choice"})


@pytest.mark.parametrize(
    "changes",
    [{"form": "steps", "image_features": "alone"}, {"form": "paper", "image_features": "added"}],
    ids=str,
)
def test_a_cnn_reads_what_only_the_image_shows(tmp_path, changes):
    """Every annotation says grey, and the image is red or blue where the object is."""
    scenes, questions = [], []
    (tmp_path / "images").mkdir()
    for number, (color, x) in enumerate(itertools.product(("red", "blue"), (120, 360))):
        image = Image.new("RGB", (480, 320), "blue" if color == "red" else "red")
        image.paste(color, (x - 120, 0, x + 120, 320))
        image.save(tmp_path / "images" / f"{number}.png")
        thing = {
            "color": "gray",
            "material": "metal",
            "shape": "cube",
            "size": "large",
            "pixel_coords": [x, 160, 10],
        }
        scenes.append({"image_index": number, "image_filename": f"{number}.png", "objects": [thing]})
        questions.append({"image_index": number, "question": "What color is it?", "answer": color})
    scenes.append(
        {
            "image_index": 4,
            "image_filename": "0.png",
            "objects": [thing | {"color": "red"}, thing | {"color": "blue"}],
            "relationships": {"left": [[1], []]},
        }
    )
    questions.append({"image_index": 4, "question": "Is it?", "answer": "yes"})
    zoo.write(tmp_path / "CLEVR_train_scenes.json", {"scenes": scenes})
    zoo.write(tmp_path / "CLEVR_train_questions.json", {"questions": questions})
    quick = {"steps": 50, "warmup_steps": 0, "curriculum_steps": 0, "learning_rate": 0.01}
    model = python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", **quick, **changes)
    assert python_models.evaluate(tmp_path / "run", data=tmp_path, split="train")["accuracy"] == 1
    with pytest.raises(InputError, match="--image"):
        model.predict("What color is it?", scene=scenes[0])
    assert (
        model.predict("What color is it?", scene=scenes[0], image=tmp_path / "images" / "2.png").answer
        == "blue"
    )


def test_everyday_questions_hold_no_closure_construction_and_change_no_fingerprint(clevr):
    asked = [
        q
        for seed, (scene, _) in enumerate(datasets.read_examples(clevr, "train"))
        for q in everyday.generate(scene, 40, seed)
    ]
    assert len(asked) == 480
    with_same = [question.text for question in asked if "same" in question.text]
    assert with_same and all(
        re.fullmatch(r"Are the (\w+ ){1,4}and the (\w+ ){1,4}the same \w+\?", text) for text in with_same
    )
    plain, extended = (datasets.load(clevr, "train", generated=count) for count in (0, 2))
    assert len(extended) == len(plain) + 24 and extended.fingerprint() == plain.fingerprint()


@pytest.mark.parametrize(
    ("settings", "everyday"),
    [({}, 2), ({"everyday": 0}, 0), ({"groups": ["count"]}, 0), ({"form": "slots"}, 0)],
)
def test_word_steps_add_everyday_questions_unless_told_otherwise(clevr, settings, everyday):
    _, config, _ = families.task_of("soft-paths").Training.plan("soft-paths", clevr, settings)
    assert config.everyday == everyday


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
    graphs = next(tmp_path.glob("val_sceneGraphs.json"))
    one = read_scene("gqa", next(iter(json.loads(graphs.read_text()).values()))).scene
    assert one.nodes == read_scene("gqa", graphs).scene.nodes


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


def test_the_majority_needs_no_kinds_of_question(clevr):
    scene = next(datasets.read_examples(clevr, "val"))[0]
    training = GraphQuestions([(scene, [Question("a", answer, kind) for answer, kind in ("1c", "xq", "xq")])])
    asked = [
        Question("a", "x"),
        Question("a", "1"),
        Question("a", "1", "c"),
        Question("a", "y", candidates=["y", "z"]),
    ]
    guessed = mark_majority(GraphQuestions([(scene, asked)]), majority_answers(training))
    assert guessed.tolist() == [True, False, True, True]
