"""A model in a file of the user's, as the manual's page gives it."""

import dataclasses

import pytest

import python_models
from python_models import InputError
from python_models.image.task.family import MAC
from python_models.soft_paths.task.family import SOFT_PATHS
from tests.support import zoo
from tests.test_manual import ROOT, blocks

PAGE = ROOT / "docs" / "adding-a-model.md"
QUESTION = "What does the figure do just after the spin?"


@pytest.fixture
def file(tmp_path):
    return zoo.write(tmp_path / "watcher.py", blocks(PAGE, "python")[0])


@pytest.fixture
def videos(tmp_path):
    return zoo.tgif(tmp_path / "data", "frameqa")


def test_the_page_is_short():
    assert len(PAGE.read_text("utf-8").splitlines()) < 60


@pytest.mark.slow
def test_it_learns_and_explains(file, tmp_path):
    predictor = python_models.train(file, out=tmp_path / "run", steps=400)
    assert predictor.metrics["accuracy"] > predictor.metrics["majority"]["accuracy"] + 0.15
    assert len(predictor.explanation(QUESTION).details["clips"]) == 5


def test_it_resumes_with_its_own_settings_and_opens_only_when_named(file, videos, tmp_path, vrzoo):
    run = vrzoo.train(file, videos, tmp_path / "run", "layers=2")
    assert "step 3" in vrzoo("train", file, "--data", videos, "--out", run, "--resume", "--max-steps", 3)
    assert python_models.load(run, model=file).module.watch.num_layers == 2
    assert vrzoo.json("evaluate", run, "--model", file, "--data", videos, "--split", "test")["count"] == 30
    assert "name its file with --model" in vrzoo.refusal("evaluate", run, "--data", videos)


def test_without_labels_it_starts_only_from_the_same_words(file, videos, tmp_path):
    small = {"steps": 1, "dim": 8}
    python_models.train(file, data=videos, out=tmp_path / "first", **small)
    python_models.train(file, data=videos, out=tmp_path / "same", init=tmp_path / "first", **small)
    for table in videos.glob("*.csv"):
        table.write_text(table.read_text().replace("man", "dog"))
    with pytest.raises(InputError, match="needs the same words"):
        python_models.train(file, data=videos, out=tmp_path / "other", init=tmp_path / "first", **small)


@pytest.mark.parametrize("family", [MAC, SOFT_PATHS], ids=lambda family: family.name)
def test_any_part_of_a_record_can_be_replaced(family, clevr, tmp_path):
    def constant(*arguments):
        return 0 * family.loss(*arguments) + 7

    changed = dataclasses.replace(family, loss=constant)
    with pytest.raises(InputError, match="give yours another name"):
        python_models.train(changed, data=clevr, out=tmp_path, steps=1)
    renamed = dataclasses.replace(changed, name="mine")
    assert python_models.train(renamed, data=clevr, out=tmp_path, steps=1).metrics["loss"] == 7


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.py", "there is no file"),
        ("empty.py", "must set FAMILY"),
        ("hcrm", "the models are soft-paths"),
    ],
)
def test_a_model_that_is_not_there_is_refused(tmp_path, vrzoo, name, message):
    zoo.write(tmp_path / "empty.py", "")
    assert message in vrzoo.refusal("train", tmp_path / name, "--out", tmp_path / "run")
