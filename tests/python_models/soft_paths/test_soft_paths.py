import itertools
import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

import python_models
from python_models import InputError
from python_models.api.launch import plan
from python_models.data.graph import datasets, everyday
from python_models.data.graph.graphs import GraphQuestions, Question
from python_models.data.graph.scene_files import read_scene
from python_models.soft_paths import SoftPathConfig, SoftPathModel
from python_models.soft_paths.task.batches import Batcher
from python_models.soft_paths.task.family import SOFT_PATHS
from python_models.soft_paths.task.schemas import schema_of
from python_models.soft_paths.task.scoring import majority_answers, mark_majority, summarize
from python_models.training import loading
from tests.support import fake_cuda, zoo
from tests.support.training import assert_backends_train_alike

LOGICAL = {
    "paths": 6,
    "length": 2,
    "destinations": "softmax",
    "compass": True,
    "heads": ("query", "verify", "point"),
}
CONFIGS = [{}, {"guide": "conv"}, {"directions": "question"}, {"slots": "alike", "reading_order": 6}, LOGICAL]
CONFIGS += [{"length": 1}, {"heads": ("learned",)}, {"question_only": True}, {"reasoning": "nodes"}]
CONFIGS += [{"form": "steps"}, {"form": "paper"}, {"form": "paper", "length": 1}]
OPEN_CHOICES = {"form": "paper", "guide": "averages", "switches": True, "sums": True, "heads": ("learned",)}
CONFIGS += [
    OPEN_CHOICES,
    OPEN_CHOICES | {"length": 1, "hidden": 1},
    {"guide": "averages", "question_only": True},
]


def build(clevr, **changes):
    data = datasets.load(clevr, "train")
    return SoftPathModel(SoftPathConfig(**changes), schema_of(data)), Batcher(data, schema_of(data))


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
    folder = Path(__file__).parents[3] / "examples" / "graphs" if form == "hops" else clevr
    _, config, _ = plan(SOFT_PATHS, folder, {"form": form} | ({} if form == "steps" else {"guide": "conv"}))
    data = datasets.load(folder, "val")
    schema = SOFT_PATHS.describe(config, data).schema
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
    model = SoftPathModel(SoftPathConfig(form="steps"), schema_of(data))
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


def test_the_papers_form_has_untied_steps_and_sees_an_edges_source(clevr):
    _, config, _ = plan(SOFT_PATHS, clevr, {"form": "paper"})
    model, batcher = build(clevr, **msgspec.structs.asdict(config))
    batch, targets = batcher.with_targets(np.arange(8))
    model(batch).prediction.likelihood(targets).sum().backward()
    assert (config.guide, config.directions, model.builder.edge_names) == (
        "averages",
        "question",
        model.schema.relations,
    )
    for weight in (model.traveler.source, model.traveler.walk.weight):
        assert len(weight) == config.length - 1 and weight.grad.flatten(1).any(1).all()
    assert model.heads.learned.features.grad.flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("soft-paths", {"hidden": 64}, "form=steps has no setting 'hidden'; the nearest is"),
        ("soft-paths", {"length": 4}, "form=steps has no setting 'length'"),
        ("soft-paths", {"form": "slots", "move_cost": 0}, "form=slots has no setting 'move_cost'"),
        ("soft-paths", {"word_dims": 8}, "no setting 'word_dims'; the nearest is 'word_dim'"),
        ("soft-paths", {"groups": "count,exsit"}, "group 'exsit'; the nearest is 'exist'"),
        ("updn", {"layers": 2}, "updn with text=lstm has no setting 'layers'"),
        ("mac", {"bert": "roberta-base"}, "text=lstm has no setting 'bert'"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, clevr, model, settings, message):
    with pytest.raises(InputError, match=message):
        python_models.train(model, data=clevr, out=tmp_path, steps=1, **settings)


def test_no_setting_but_form_chooses_the_form(clevr):
    assert plan(SOFT_PATHS, clevr, {"shortcuts_from": 0.55})[1].form == "steps"
    with pytest.raises(InputError, match="choice is for AI2D"):
        plan(SOFT_PATHS, clevr, {"heads": "choice"})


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
    _, config, _ = plan(SOFT_PATHS, clevr, settings)
    assert config.everyday == everyday


def test_cog_skips_invalid_frames_and_averages_over_tasks(tmp_path):
    records = [
        zoo.COG_SCENE
        | {"family": "GetColor", "question": "color of now square", "answers": ["blue", "blue"]},
        zoo.COG_SCENE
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
