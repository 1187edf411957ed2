"""Tables of questions about the user's own images and videos, from the files to their features."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from python_models.core.errors import InputError
from python_models.features.images import RegionExtractor
from python_models.features.recipes import ImageRecipe, VideoRecipe
from python_models.features.tables import load_images, load_videos
from python_models.features.videos import VideoExtractor
from tests.support import media, zoo

EXAMPLES = Path(__file__).parents[3] / "examples"
BOTH = "appearance", "motion"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def image_recipe(tmp_path_factory):
    return {"detector": str(media.detector(tmp_path_factory.mktemp("detector"))), "regions": 3, "revision": 1}


@pytest.fixture(scope="module")
def video_recipe(tmp_path_factory):
    backbone = str(media.backbone(tmp_path_factory.mktemp("backbone")))
    return {"backbone": backbone, "motion": "difference", "clips": 4, "frames": 4, "revision": 1}


@pytest.fixture
def extracted(monkeypatch):
    """The names of the files whose features are computed."""
    names = []
    for kind in (RegionExtractor, VideoExtractor):

        def counted(self, path, extract=kind.__call__):
            names.append(path.name)
            return extract(self, path)

        monkeypatch.setattr(kind, "__call__", counted)
    return names


@pytest.fixture
def pictures(tmp_path):
    """Two of the three share a name."""
    names = "a/cat.png", "b/cat.png", "b/dog.png"
    for shade, name in enumerate(names, 1):
        media.picture(tmp_path / "data" / name, media.SCENE // shade)
    for split, own in (("train", names[:2]), ("val", names[2:])):
        zoo.write(
            tmp_path / "data" / f"{split}.csv",
            "\n".join(["image,question,answer", *(f"{n},What?,{n[0]}" for n in own)]),
        )
    return tmp_path / "data"


def example(name, tmp_path):
    return shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("*.h5"))


def check_regions(folder, data, recipe):
    extract = RegionExtractor(ImageRecipe(**recipe), CPU)
    for question in data.questions:
        np.testing.assert_array_equal(
            data.regions(question.image).features, extract(folder / question.image)["features"]
        )


def test_missing_features_are_extracted_once(pictures, image_recipe, extracted, capsys):
    train = load_images(pictures, "train", recipe=image_recipe)
    assert "3/3" in capsys.readouterr().err
    val = load_images(pictures, "val")
    assert sorted(extracted) == ["cat.png", "cat.png", "dog.png"]
    for data in (train, val):
        check_regions(pictures, data, image_recipe)


def test_an_edited_image_is_extracted_again_and_a_copy_is_not(pictures, image_recipe, extracted, tmp_path):
    before = load_images(pictures, "train", recipe=image_recipe).fingerprint()
    copy = shutil.copytree(pictures, tmp_path / "copy")
    extracted.clear()
    assert load_images(copy, "train").fingerprint() == before
    assert not extracted

    shutil.copy(copy / "a" / "cat.png", copy / "b" / "cat.png")
    media.picture(copy / "a" / "cat.png", media.SCENE[::-1])
    edited = load_images(copy, "train")
    assert edited.fingerprint()["regions"] != before["regions"]
    assert "dog.png" not in extracted
    check_regions(copy, edited, image_recipe)


def test_another_recipe_leaves_the_folders_features_alone(pictures, image_recipe):
    load_images(pictures, "train", recipe=image_recipe)
    before = (pictures / "images_region_feat.h5").read_bytes()
    assert load_images(pictures, "val", recipe=image_recipe | {"regions": 2}).regions("b/dog.png").real == 2
    assert (pictures / "images_region_feat.h5").read_bytes() == before


def test_an_unreadable_image_is_named_with_its_row(pictures, image_recipe, extracted):
    (pictures / "a" / "cat.png").write_text("no picture")
    with pytest.raises(InputError, match=r"train\.csv: row 2: .*cat\.png"):
        load_images(pictures, "train", recipe=image_recipe)
    extracted.clear()
    assert load_images(pictures, "val").regions("b/dog.png").real == 3
    assert not extracted


def test_the_question_alone_needs_no_features(pictures):
    assert len(load_images(pictures, "train", regions=False).questions) == 2
    assert not list(pictures.glob("*.h5"))


def test_regions_that_the_user_brings_are_joined_by_name(pictures):
    names = [b"dog", b"b/cat.png", b"a/cat"]
    zoo.write_hdf5(
        pictures / "my_feat.h5", names=names, features=zoo.noise(3, 2, 5), boxes=np.ones((3, 2, 4))
    )
    data = load_images(pictures, "train")
    np.testing.assert_array_equal(
        [data.regions(q.image).features for q in data.questions], zoo.noise(3, 2, 5)[:0:-1]
    )
    zoo.write_hdf5(pictures / "my_feat.h5.new", names=[b"cat", b"dog"], features=zoo.noise(2, 2, 5)).replace(
        pictures / "my_feat.h5"
    )
    with pytest.raises(InputError, match=r"row 2: .* no features of a/cat\.png"):
        load_images(pictures, "train")


def test_one_name_does_not_serve_the_images_of_two_splits(pictures):
    zoo.write_hdf5(pictures / "my_feat.h5", names=[b"cat"], features=zoo.noise(1, 2, 5))
    for split, name in (("train", "a/cat.png"), ("val", "b/cat.png")):
        zoo.write(pictures / f"{split}.csv", f"image,question,answer\n{name},What?,x")
    with pytest.raises(InputError, match=r"no features of b/cat\.png"):
        load_images(pictures, "val")


def test_a_held_out_val_takes_its_parses_from_trains_file(pictures):
    (pictures / "val.csv").unlink()
    zoo.write(
        pictures / "train.csv", "image,question,answer\na/cat.png,A red cat,x\nb/cat.png,Is a dog big,y"
    )
    zoo.write(pictures / "train_parses.txt", "(S (NP a red cat))\n(S is (NP a dog) big)")
    parts = [load_images(pictures, split, parser="", regions=False) for split in ("train", "val")]
    assert {part.questions[0].answer: part.trees[0].expressions for part in parts} == {
        "x": ((0, 3),),
        "y": ((1, 3),),
    }


def test_the_video_example(tmp_path, video_recipe, extracted):
    folder = example("videos", tmp_path)
    data = load_videos(folder, "", "train", BOTH, recipe=video_recipe)
    assert len(load_videos(folder, "", "val", BOTH).questions) == 2
    assert len(extracted) == 12
    question = data.questions[2]
    expected = VideoExtractor(VideoRecipe(**video_recipe), CPU)(folder / question.video)
    np.testing.assert_array_equal(data.features["appearance"](question), expected["resnet_features"])
    np.testing.assert_array_equal(data.features["motion"](question), expected["resnext_features"])
    first = data.questions[0]
    assert (first.video, first.options[first.answer], first.group) == ("clips/00.gif", ("left",), "direction")


def test_a_feature_file_does_not_choose_code_to_run(tmp_path, video_recipe):
    zoo.write(tmp_path / "train.csv", f"video,question,answer\n{media.film(tmp_path / 'a.mov').name},What?,x")
    load_videos(tmp_path, "", "train", BOTH, recipe=video_recipe)
    for path in tmp_path.glob("*.h5"):
        with h5py.File(path.replace(tmp_path / "open"), "r+") as file:
            file.attrs["recipe"] = json.dumps(video_recipe | {"motion": "this:s"})
        (tmp_path / "open").replace(path)
    media.film(tmp_path / "a.mov", [media.SCENE // 2])
    with pytest.raises(InputError, match="--motion this:s"):
        load_videos(tmp_path, "", "train", BOTH)


@pytest.mark.parametrize(("model", "name"), [("updn", "images"), ("hcrn", "videos")])
def test_training_follows_the_recipe_that_extract_began(
    tmp_path, vrzoo, image_recipe, video_recipe, extracted, model, name
):
    folder = example(name, tmp_path)
    first = min(path for path in folder.glob("*/*"))
    shutil.copy(first, zoo.write(tmp_path / "one" / f"renamed{first.suffix}", ""))
    options = [
        f"--{key}={value}" for key, value in (image_recipe | video_recipe).items() if key != "revision"
    ]
    vrzoo("extract", tmp_path / "one", "--out", folder / "features", *options)
    run = vrzoo.train(model, folder, tmp_path / "run")
    assert vrzoo.json("evaluate", run, "--data", folder)["count"] == {"images": 4, "videos": 2}[name]
    assert first.name not in extracted
    assert len(extracted) == len(list(first.parent.iterdir()))
