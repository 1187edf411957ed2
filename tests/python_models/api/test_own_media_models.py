"""Every video and image model learns from the user's own table, and answers about a raw file."""

import csv
import json
import shutil

import numpy as np
import pytest

import python_models
from python_models import InputError, InputWarning
from python_models.cli.main import main
from python_models.data.image import datasets
from python_models.features import grounding
from python_models.features.tables import load_images
from tests.support import media, zoo

COLOURS = {"red": (250, 10, 10), "green": (10, 250, 10), "blue": (10, 10, 250)}
QUESTION = "What colour is it?"
KINDS = {"lognet": "image", "mac": "image", "updn": "image", "hcrn": "video", "cliprn-mac": "video"}
ENDINGS = {"image": "png", "video": "mov"}
DEPTHS = {"lognet": {"hops": 1, "layers": 1}, "mac": {"hops": 1}, "cliprn-mac": {"mac_steps": 1}}
QUICK = {"dim": 16, "word_dim": 8, "dropout": 0, "learning_rate": 0.01, "warmup_steps": 0}


def write_tables(folder, kind, choice):
    """With `choice`, a row has two or three options, in every order."""
    rows = []
    for colour in COLOURS:
        first, second = (other for other in COLOURS if other != colour)
        offers = [(colour, first), (second, colour), (first, colour, second), (second, first, colour)]
        rows += [[QUESTION, colour, f"{colour}.{ENDINGS[kind]}", *offer * choice] for offer in offers]
    header = ["question", "answer", kind, *["option_0", "option_1", "option_2"] * choice]
    for split in ("train", "val"):
        if split == "val":  # it may not repeat the training rows
            rows = [["It is what colour?", *row[1:]] for row in rows]
        with (folder / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *(row + [""] * (len(header) - len(row)) for row in rows)])
    return folder


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    """An image and a video of each colour, with feature maps from inside a tiny backbone."""
    folder = tmp_path_factory.mktemp("colours")
    backbone = media.backbone(tmp_path_factory.mktemp("backbone"))
    for name, colour in COLOURS.items():
        pixels = np.full((32, 32, 3), colour, np.uint8)
        media.picture(folder / f"{name}.png", pixels)
        media.film(folder / f"{name}.mov", [pixels] * 3)
    sizes = "--stage", 1, "--grid", 2, "--maps", 2, "--clips", 3, "--frames", 1
    assert main([*map(str, ("extract", folder, "--out", folder, "--backbone", backbone, *sizes))]) == 0
    return folder


@pytest.fixture
def train(extracted, tmp_path):
    def train(model, choice=False, steps=40, **settings):
        data = write_tables(shutil.copytree(extracted, tmp_path / "data"), KINDS[model], choice)
        settings = QUICK | DEPTHS.get(model, {}) | settings
        return python_models.train(model, out=tmp_path / "run", data=data, steps=steps, **settings)

    return train


def files(folder, kind):
    return {kind: [folder / f"{colour}.{ENDINGS[kind]}" for colour in COLOURS]}


@pytest.mark.parametrize(
    ("model", "choice", "steps"),
    [("lognet", True, 40), ("updn", False, 40), ("hcrn", True, 80), ("cliprn-mac", False, 40)],
)
@pytest.mark.slow
def test_a_model_learns_what_the_files_show(train, extracted, model, choice, steps):
    predictor = train(model, choice, steps)
    assert predictor.metrics["accuracy"] == 1
    assert predictor.metrics["majority"]["accuracy"] <= 0.5
    options = [["Red", "blue"], ["blue", "red", "Green"], ["green", "Blue"]] if choice else None
    answers = predictor.predict([QUESTION] * 3, options=options, **files(extracted, KINDS[model]))
    assert [found.answer for found in answers] == [name.title() if choice else name for name in COLOURS]


def test_mac_on_a_grid_shades_its_cells(train, extracted):
    predictor = train("mac", grid=True)
    assert predictor.metrics["accuracy"] == 1
    assert predictor.module.objects.layers[1].weight.shape == (16, 4, 3, 3)  # the first stage has 4 channels
    figure = predictor.explain(QUESTION, image=extracted / "red.png")
    assert [patch.get_width() for patch in figure.axes[0].patches] == [16] * 4
    assert any("cell" in text.get_text() for text in figure.legends[0].get_texts())


def test_priors_for_a_table_skip_what_names_nothing(extracted, tmp_path, vrzoo, monkeypatch):
    asked = []

    def first_region(image, phrases, boxes):
        asked.extend(phrases)
        return np.eye(len(boxes))[[0] * len(phrases)]

    monkeypatch.setattr(grounding, "Grounder", lambda name, device: first_region)
    data = write_tables(shutil.copytree(extracted, tmp_path / "data"), "image", choice=False)
    (data / "train_parses.txt").write_text("(S (WHNP (WHNP What) colour) is (NP it))\n" * 12)
    vrzoo("ground", data, "--data", data)
    assert asked == ["what colour"] * 3
    priors = datasets.find_priors(data, "train", load_images(data, "train"))
    assert {(*prior.words, *prior.objects) for prior in priors} == {(0.5, 0.5, 0, 0, 1, 0, 0, 0)}


def test_priors_for_a_table_without_val_can_be_trained_on(extracted, tmp_path, vrzoo, monkeypatch):
    monkeypatch.setattr(
        grounding, "Grounder", lambda name, device: lambda image, phrases, boxes: np.eye(4)[:1]
    )
    data = write_tables(shutil.copytree(extracted, tmp_path / "data"), "image", choice=False)
    (data / "val.csv").unlink()
    (data / "train_parses.txt").write_text("(S (WHNP What colour) is it)\n" * 12)
    vrzoo("ground", data, "--data", data)
    trained = python_models.train("updn", out=tmp_path / "run", data=data, steps=1, gap="full", **QUICK)
    assert trained.metrics["count"] == 4


def test_a_raw_video_is_explained_with_its_frames(train, extracted):
    figure = train("cliprn-mac", steps=1).explain(QUESTION, video=extracted / "blue.mov")
    frames = [image.get_array() for image in figure.axes[0].images]
    np.testing.assert_allclose(np.mean(frames, (1, 2)), [COLOURS["blue"]] * 3, atol=2)


@pytest.mark.parametrize("model", ["lognet", "hcrn"])
def test_the_question_alone_needs_no_features_and_sees_nothing(extracted, tmp_path, model):
    data = shutil.copytree(extracted, tmp_path / "data", ignore=shutil.ignore_patterns("*.h5"))
    write_tables(data, KINDS[model], choice=False)
    predictor = python_models.train(
        model, out=tmp_path / "run", data=data, steps=1, question_only=True, **QUICK
    )
    assert predictor.metrics["accuracy"] == pytest.approx(1 / 3)
    assert not list(data.glob("*.h5"))
    assert predictor.predict(QUESTION).answer in COLOURS
    with pytest.raises(InputError, match="question alone"):
        predictor.explain(QUESTION)


@pytest.mark.parametrize("model", ["updn", "hcrn"])
def test_what_does_not_suit_the_model_is_refused_or_doubted(train, extracted, tmp_path, model):
    predictor = train(model, steps=1)
    kind = KINDS[model]
    about = {kind: files(extracted, kind)[kind][0]}
    with pytest.raises(InputError, match="takes no --options"):
        predictor.predict(QUESTION, options=["red", "blue"], **about)
    with pytest.raises(InputError, match=r"'color'.*it knows 'colour'"):
        predictor.predict("What color is it?", **about)
    with pytest.warns(InputWarning, match="'color'"):
        predictor.predict("What color is it?", allow_unknown=True, **about)
    with pytest.raises(InputError, match="has options, but the model takes none"):
        python_models.evaluate(
            tmp_path / "run", data=write_tables(tmp_path / "data", kind, True), split="val"
        )


@pytest.mark.parametrize("model", ["updn", "hcrn"])
def test_stored_features_give_the_raw_files_answer(train, extracted, tmp_path, model):
    kind = KINDS[model]
    raw = train(model, steps=1).predict(QUESTION, **{kind: files(extracted, kind)[kind][1]})
    stored = python_models.load(tmp_path / "run", data=extracted).predict(QUESTION, **{kind: "green"})
    assert stored.probability == pytest.approx(raw.probability, abs=1e-4)


@pytest.mark.parametrize("model", ["updn", "hcrn"])
def test_an_option_is_read_in_asking_as_it_was_in_training(train, model):
    predictor = train(model, choice=True, steps=1, question_only=True)
    plain, punctuated = predictor.predict([QUESTION] * 2, options=[["red", "blue"], ["Red.", "blue."]])
    assert punctuated.probability == pytest.approx(plain.probability)


@pytest.mark.parametrize("model", ["updn", "cliprn-mac"])
@pytest.mark.parametrize("names", [("a/shot_1", "b/shot_1", "b/shot_2"), ("a/shot_1", "b/shot_1", "shot_2")])
def test_features_that_the_user_brought_answer_about_the_right_file(tmp_path, model, names):
    kind = KINDS[model]
    files = [zoo.write(tmp_path / f"{name}.bin", name) for name in ("a/shot_1", "b/shot_1", "b/shot_2")]
    rows = [f"{file.relative_to(tmp_path)},What?,{number}" for number, file in enumerate(files)]
    zoo.write(tmp_path / "train.csv", "\n".join([f"{kind},question,answer", *rows]))
    zoo.write(tmp_path / "val.csv", "\n".join([f"{kind},question,answer", *(f"{row}0" for row in rows)]))
    stored = {"features": zoo.noise(3, 2, 5), "boxes": np.ones((3, 2, 4))}
    if kind == "video":
        stored = {"resnet_features": zoo.noise(3, 2, 2, 5)}
    file_name = "my_feat.h5" if kind == "image" else "my_appearance_feat.h5"
    zoo.write_hdf5(tmp_path / file_name, names=[name.encode() for name in names], **stored)
    settings = QUICK | DEPTHS.get(model, {})
    predictor = python_models.train(model, out=tmp_path / "run", data=tmp_path, steps=1, **settings)

    by_name = [found.probability for found in predictor.predict(["What?"] * 3, **{kind: names})]
    by_table = [found.probability for _, found in predictor.predict_table(tmp_path / "val.csv")]
    assert by_table == by_name
    assert len(set(by_name)) == 3
    for stranger in (zoo.write(tmp_path / "new" / "shot_2.bin", "another"), "typo_2.bin"):
        with pytest.raises(InputError, match=r"no .*_2\.bin"):
            predictor.predict("What?", **{kind: stranger})


@pytest.mark.parametrize("model", ["updn", "hcrn"])
def test_a_misspelt_group_is_named_and_predictions_get_their_folder(train, tmp_path, model):
    predictor = train(model, steps=1, question_only=True)
    with pytest.raises(InputError, match="group 'al'; the nearest is 'all'"):
        python_models.train(
            model, out=tmp_path / "b", data=tmp_path / "data", question_only=True, groups="all,al"
        )
    python_models.evaluate(predictor, data=tmp_path / "data", predictions=tmp_path / "new" / "answers.json")
    assert list(json.loads((tmp_path / "new" / "answers.json").read_text())) == [*map(str, range(12))]


@pytest.mark.filterwarnings("ignore::python_models.InputWarning")
@pytest.mark.parametrize("model", ["updn", "hcrn"])
def test_the_score_is_that_of_the_answers_with_a_refusal_as_wrong(train, tmp_path, model):
    predictor = train(model, steps=1, question_only=True)
    usual = predictor.predict(QUESTION).answer
    rows = [f"{question},{usual},red.{ENDINGS[KINDS[model]]}" for question in ("Is it?", "What hue is it?")]
    table = zoo.write(tmp_path / "data" / "test.csv", "\n".join([f"question,answer,{KINDS[model]}", *rows]))
    answers = [found.answer for _, found in predictor.predict_table(table)]
    scores = python_models.evaluate(
        predictor, data=table.parent, split="test", predictions=tmp_path / "a.json"
    )
    assert answers[0] and answers[1] is None
    assert (scores["refused"], scores["accuracy"]) == (1, answers.count(usual) / 2)
    assert list(json.loads((tmp_path / "a.json").read_text()).values()) == answers
    assert (
        python_models.evaluate(predictor, data=table.parent, split="test", allow_unknown=True)["refused"] == 0
    )


def test_predictions_replace_earlier_ones_and_nothing_else(train, tmp_path, vrzoo):
    train("updn", steps=1)
    data, run = tmp_path / "data", tmp_path / "run"
    (tmp_path / "link.json").symlink_to(data / "train.csv")
    names = "train.csv", "red.png", "images_region_feat.h5"
    command = "evaluate", run, "--data", data, "--predictions"
    for path in (
        *(data / name for name in names),
        run / "config.json",
        run / "checkpoint.pt",
        tmp_path / "link.json",
    ):
        before = path.read_bytes()
        assert "choose another" in vrzoo.refusal(*command, path)
        assert path.read_bytes() == before
    assert "choose another" in vrzoo.refusal(*command, data / "test.csv")
    for _ in range(2):
        vrzoo(*command, data / "answers.json")
    drawing = "explain", run, "--image", data / "red.png", "--question", QUESTION, "--out"
    assert "would overwrite" in vrzoo.refusal(*drawing, data / "blue.png")
