"""`python_models.load`, `train` and `evaluate`, the predictor, and fine-tuning."""

import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure

import python_models
from python_models import InputError, InputWarning
from tests.support import zoo
from tests.support.training import weights

ROOT = Path(__file__).parents[3]
TINY = {"dim": 8, "word_dim": 4, "batch_size": 8, "steps": 2}


def scene_of(*things):
    objects = [
        {"color": color, "shape": shape, "material": "metal", "size": "large", "3d_coords": [x, x, 0]}
        for x, (color, shape) in enumerate(map(str.split, things))
    ]
    directions = {"left": [-1, 0, 0], "right": [1, 0, 0], "front": [0, -1, 0], "behind": [0, 1, 0]}
    return {"objects": objects, "directions": directions}


SMALL = scene_of("red cube", "cyan sphere", "gray sphere")
LARGE = scene_of("blue sphere", "green cube", "gray sphere", "red cylinder", "yellow sphere")
COLOR, COUNT = "What color is the cube?", "How many spheres are there?"


@pytest.fixture(scope="module")
def shipped():
    return python_models.load("soft-paths-clevr", device="cpu")


def test_importing_loads_nothing_heavy():
    script = "import sys, python_models; assert not {'torch', 'numpy', 'msgspec'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    assert all(getattr(python_models, name).__doc__ for name in python_models.__all__)


def test_a_scene_is_a_dict_or_a_file(shipped, tmp_path):
    file = zoo.write(tmp_path / "scene.json", SMALL)
    answers = [shipped.predict(COLOR, scene=scene) for scene in (SMALL, file, str(file))]
    assert answers[0].answer == "red" and answers[0].probability > 0.9
    assert answers[0] == answers[1] == answers[2]


def test_a_list_is_batched_and_answered_as_its_questions_are(shipped):
    calls = []
    questions, scenes = [COLOR, COUNT, COLOR, COUNT] * 20, [SMALL, SMALL, LARGE, LARGE] * 20
    with shipped.module.register_forward_hook(lambda *_: calls.append(1)):
        answers = shipped.predict(questions, scene=scenes)
    assert len(calls) == 2
    assert [found.answer for found in answers] == ["red", "2", "green", "3"] * 20
    assert answers[1].probability == pytest.approx(shipped.predict(COUNT, scene=SMALL).probability, abs=1e-4)
    assert shipped.predict([], scene=SMALL) == []


def test_predicting_leaves_the_module_in_its_mode(shipped):
    shipped.module.train()
    shipped.predict(COLOR, scene=SMALL)
    assert all(layer.training for layer in shipped.module.modules())
    shipped.module.eval()


@pytest.mark.parametrize(
    ("question", "context", "cause"),
    [
        ([COLOR, "What flavour is it?"], {"scene": SMALL}, "question 2: .*flavour"),
        ([COLOR, COUNT], {"scene": [SMALL]}, "1 entries, for 2 questions"),
        ("What is the cube\udca0?", {"scene": SMALL}, "UTF-8"),
        (None, {"scene": SMALL}, "must be text"),
        (COLOR, {"scene": 1.5}, "must be a path"),
        (COLOR, {"scene": "absent.json"}, "absent.json"),
        (COLOR, {"scene": SMALL, "options": "red"}, "list of texts"),
        (COLOR, {}, "scene"),
    ],
)
def test_bad_input_is_an_input_error(shipped, question, context, cause):
    with pytest.raises(InputError, match=cause):
        shipped.predict(question, **context)


def test_bad_arguments_are_input_errors(tmp_path):
    with pytest.raises(InputError, match="device"):
        python_models.load("soft-paths-clevr", device="cuda:99")
    with pytest.raises(InputError, match="no model 'hcnr'"):
        python_models.train("hcnr", out=tmp_path)
    with pytest.raises(InputError, match="file"):
        python_models.train("mac", out=zoo.write(tmp_path / "file", "") / "run")


def test_a_doubt_is_a_warning_and_part_of_the_answer(shipped):
    with pytest.warns(InputWarning, match="flavour"):
        assert shipped.predict("What flavour is the cube?", scene=SMALL, allow_unknown=True).warnings


def test_explain_gives_a_figure_and_writes_nothing(shipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figure = shipped.explain(COLOR, scene=SMALL)
    assert isinstance(figure, Figure) and "red" in figure.get_suptitle()
    assert not list(tmp_path.iterdir())


def test_a_table_of_questions_is_answered_in_order(tmp_path, vrzoo):
    small = zoo.write(tmp_path / "small.json", SMALL)
    zoo.write(tmp_path / "large.json", LARGE)
    table = zoo.write(tmp_path / "a.csv", f"question,graph\n{COLOR},small.json\n{COLOR},large.json\n")
    found = vrzoo.json("predict", "soft-paths-clevr", "--questions", table)
    assert [(row["question"], row["answer"]) for row in found["answers"]] == [
        (COLOR, "red"),
        (COLOR, "green"),
    ]

    command = "predict", "soft-paths-clevr", "--questions", table, "--scene", small
    zoo.write(table, f"question\n{COUNT}\n{COLOR}\n")
    assert [line.split("\t")[1].split()[0] for line in vrzoo(*command).splitlines()] == ["2", "red"]


def test_a_refused_row_is_marked_and_stops_no_other(tmp_path, vrzoo):
    zoo.write(tmp_path / "small.json", SMALL)
    zoo.write(tmp_path / "cut.json", "{")
    asked = [(COUNT, "small"), ("What flavour is it?", "small"), ("Is the cylinder red?", "small")]
    asked += [(COUNT, "cut"), (COLOR, "small")]
    table = zoo.write(tmp_path / "a.csv", "question,graph\n" + "".join(f"{q},{g}.json\n" for q, g in asked))
    cells = [
        line.split("\t")[1]
        for line in vrzoo("predict", "soft-paths-clevr", "--questions", table).splitlines()
    ]
    assert [cell.split()[0] for cell in cells] == ["2", "no", "no", "no", "red"]
    for cell, cause in zip(cells[1:], ("'flavour'", "nothing in the scene fits", "cut.json"), strict=False):
        assert cell.startswith("no answer: ") and cause in cell
    zoo.write(table, f"question\n{COUNT}\n{COLOR}\n")
    assert "needs a --scene" in vrzoo.refusal("predict", "soft-paths-clevr", "--questions", table)


def test_one_process_trains_at_several_precisions(clevr, tmp_path, vrzoo):
    losses = [
        python_models.train("updn", out=tmp_path / str(n), data=clevr, **TINY, precision=precision).metrics[
            "loss"
        ]
        for n, precision in enumerate(["float32", "bfloat16", "float16", "float32"])
    ]
    assert losses[0] == losses[3] and len(set(losses)) == 3
    assert losses == pytest.approx(losses[:1] * 4, rel=0.05)
    scores = python_models.evaluate(tmp_path / "1", data=clevr, split="val")
    assert scores == vrzoo.json("evaluate", tmp_path / "1", "--data", clevr)
    assert f"{scores['majority']['accuracy']:.2%}" in vrzoo("evaluate", tmp_path / "1", "--data", clevr)


@pytest.fixture
def reworded(clevr, tmp_path):
    """One word and one answer are replaced by others, which sort first and so shift all the rest."""
    data = shutil.copytree(clevr, tmp_path / "data")
    for file in data.glob("*questions.json"):
        zoo.write(file, file.read_text().replace("things", "aaa").replace('"yes"', '"00"'))
    return data


def schema(run):
    return json.loads((run / "config.json").read_text())["details"]["schema"]


def test_fine_tuning_matches_words_and_answers_by_name(clevr, reworded, tmp_path, vrzoo):
    old, new = vrzoo.train("mac", clevr, tmp_path / "old", "hops=1"), tmp_path / "new"
    command = "train", "mac", "--data", reworded, "--out", new, "--init", old, "--max-steps", 1
    report = vrzoo(*command, "--seed", 1, "--set", "learning_rate=0")
    assert "1 new (aaa)" in report and "1 new (00)" in report
    before, after = weights(old), weights(new)
    named = {key for key in before if before[key].shape != after[key].shape}
    assert len(named) == 3  # the embedding, and the last layer's weight and bias
    for key in before:
        if key in named:
            kind = "words" if "embedding" in key else "answers"
            after[key] = after[key][[schema(new)[kind].index(name) for name in schema(old)[kind]]]
        assert after[key].equal(before[key]), key


def test_a_shipped_model_still_answers_after_fine_tuning_on_fewer_values(shipped, clevr, tmp_path):
    settings = {"steps": 1, "batch_size": 4, "learning_rate": 0}
    tuned = python_models.train("soft-paths", out=tmp_path, data=clevr, init="soft-paths-clevr", **settings)
    assert [found.answer for found in tuned.predict([COLOR, COUNT], scene=LARGE)] == ["green", "3"]


def test_frozen_parts_stay_as_they_were(clevr, tmp_path, vrzoo):
    old = vrzoo.train("updn", clevr, tmp_path / "old", "batch_norm=true")
    command = "train", "updn", "--data", clevr, "--out", tmp_path / "new", "--init", old, "--max-steps", 3
    assert "text, objects" in vrzoo.refusal(*command, "--freeze", "tex")
    assert "cannot start a mac" in vrzoo.refusal("train", "mac", *command[2:])
    vrzoo(*command, "--freeze", "text.lstm", "classifier", "--checkpoint-every", 1)
    vrzoo(*command, "--resume", "--max-steps", 4)
    before, after = weights(old), weights(tmp_path / "new")
    assert any("running_mean" in key for key in before)
    for key in before:
        if key.endswith(("weight", "running_mean", "_l0")):
            assert after[key].equal(before[key]) == key.startswith(("text.lstm.", "classifier.")), key


@pytest.mark.slow
def test_compiling_gives_the_same_training(clevr, tmp_path, vrzoo, monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda model: compile(model, backend=backend))
    plain = vrzoo.train("updn", clevr, tmp_path / "plain", steps=1)
    settings = "batch_size=8", "dim=8", "word_dim=4", "steps=1"
    vrzoo("train", "updn", "--data", clevr, "--out", tmp_path / "compiled", "--compile", "--set", *settings)
    assert graphs
    torch.testing.assert_close(weights(tmp_path / "compiled"), weights(plain))


@pytest.mark.slow
def test_a_failure_to_compile_names_the_setting(tmp_path, clevr, monkeypatch):
    def broken_backend(graph, inputs):
        raise OSError("no compiler")

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=broken_backend))
    with pytest.raises(InputError, match="train without --compile"):
        python_models.train("updn", out=tmp_path, data=clevr, dim=8, word_dim=4, steps=1, compile=True)
