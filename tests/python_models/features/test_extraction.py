import contextlib
import json
import logging

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image, ImageDraw

from python_models.core.errors import InputError
from python_models.data.image import datasets
from python_models.data.image.regions import overlaps
from python_models.data.io.hdf5 import Hdf5
from python_models.data.video.features import clip_frames
from python_models.features.images import RegionExtractor, distinct_regions
from python_models.features.pretrained import from_pretrained
from python_models.features.recipes import GROUNDER, ImageRecipe, VideoRecipe
from python_models.features.videos import VideoExtractor, motion_picture, read_clips
from tests.support import media, zoo

CPU = torch.device("cpu")


def require(name):
    try:
        from_pretrained(transformers.AutoConfig, name)
    except InputError as error:
        pytest.skip(str(error))


def brightness(clips):
    return clips.mean((2, 3, 4))


def stored(path, dataset, name):
    file = Hdf5(path)
    return file.read(dataset, file.texts("names").index(name))


@contextlib.contextmanager
def shown_to_the_model(field):
    """That field of each batch that a model is given."""
    shown = []

    def note(module, inputs):
        if inputs and hasattr(inputs[0], "question") and hasattr(inputs[0], field):
            shown.append(getattr(inputs[0], field).cpu().numpy())

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield shown


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return media.backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def small_backbone(backbone):
    return "--backbone", backbone, "--clips", 4, "--frames", 4


def test_clips_are_the_authors(tmp_path):
    assert clip_frames(10, 2, 8).tolist() == [[0, 0, 1, 2, 3, 4, 5, 6], [2, 3, 4, 5, 6, 7, 8, 9]]
    pictures, places = read_clips(zoo.video(tmp_path / "a.mp4"), 3, 4)
    np.testing.assert_allclose(brightness(pictures[places]), 20 * clip_frames(12, 3, 4), atol=4)


@pytest.mark.parametrize("revision", [0, 1])
def test_only_stored_recipes_crop_the_edges_and_ignore_the_direction_of_time(tmp_path, backbone, revision):
    extract = VideoExtractor(VideoRecipe(str(backbone), clips=1, frames=4, revision=revision), CPU)
    frames = np.zeros((4, 64, 64, 3), np.uint8)
    for number, frame in enumerate(frames):
        frame[24:40, 16 + 6 * number : 28 + 6 * number] = 255
    edged = frames.copy()
    edged[:, :3] = 255
    plain, edged, backwards = (
        extract(media.film(tmp_path / "a.mov", film)) for film in (frames, edged, frames[::-1])
    )
    assert np.allclose(plain["resnet_features"], edged["resnet_features"]) == (revision == 0)
    assert np.allclose(plain["resnext_features"], backwards["resnext_features"]) == (revision == 0)


def test_the_motion_picture():
    still, fading_in, flash = np.array([[90, 90, 90], [0, 100, 200], [0, 200, 0]], np.uint8)
    clip = np.stack([still, fading_in, fading_in[::-1], flash], 1)[:, None, :, None].repeat(3, 3)
    expected = [[0, 0, 127], [100, 100, 227], [100, 100, 27], [200, 200, 127]]
    assert motion_picture(clip)[0].tolist() == expected


def test_a_stored_file_keeps_its_revision(tmp_path, vrzoo, small_backbone):
    command = (
        "extract",
        media.film(tmp_path / "a.mov").parent,
        "--out",
        tmp_path,
        *small_backbone,
        "--motion",
        "none",
    )
    vrzoo(*command)
    path = tmp_path / "videos_appearance_feat.h5"
    with h5py.File(path, "r+") as file:
        recipe = json.loads(file.attrs["recipe"])
        assert recipe.pop("revision") == 1
        del recipe["stage"]
        file.attrs["recipe"] = json.dumps(recipe)
    added = media.film(tmp_path / "b.mov")
    vrzoo(*command)
    expected = VideoExtractor(VideoRecipe(**recipe), CPU)(added)["resnet_features"]
    np.testing.assert_array_equal(stored(path, "resnet_features", "b"), expected)
    assert not np.allclose(stored(path, "resnet_features", "a"), expected)


def test_a_grid_is_a_stages_feature_map_row_by_row(tmp_path, backbone):
    extract = RegionExtractor(ImageRecipe(grid=2, backbone=str(backbone), stage=1), CPU)
    pixels = np.zeros((32, 32, 3), np.uint8)
    dark = extract(media.picture(tmp_path / "a.png", pixels))
    pixels[:6, -6:] = 255
    lit = extract(media.picture(tmp_path / "b.png", pixels))
    assert lit["features"].shape == (4, 4)
    changed = np.abs(lit["features"] - dark["features"]).sum(1).argmax()
    assert lit["boxes"][changed].tolist() == [0.5, 0, 1, 0.5]


def test_repeated_regions_come_last():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 9], [5, 5, 9, 9], [0, 0, 10, 6]], float)
    assert distinct_regions(boxes, np.array([1, 0, 3, 2]), 3) == [1, 3, 2]
    assert distinct_regions(boxes, np.array([1, 0, 3, 2]), 4) == [1, 3, 2, 0]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda w: None, "missing"),
        (lambda w: torch.cat([w, w]), "wrong shape"),
        (lambda w: w / 0, "not finite"),
    ],
)
@pytest.mark.parametrize(
    ("make", "kind"), [(media.backbone, "AutoModel"), (media.detector, "AutoModelForObjectDetection")]
)
def test_faulty_weights_are_refused(tmp_path, make, kind, change, fault):
    path = make(tmp_path) / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    key = next(key for key in weights if "encoder" in key and key.endswith("weight"))
    weights[key] = change(weights[key])
    path.write_bytes(safetensors.torch.save({k: w for k, w in weights.items() if w is not None}))
    with pytest.raises(InputError, match=fault):
        from_pretrained(getattr(transformers, kind), str(tmp_path))


def test_loading_is_quiet_and_silences_nothing_else(backbone, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    from_pretrained(transformers.AutoModel, str(backbone))
    assert not caplog.messages
    transformers.AutoModel.from_pretrained(backbone)
    assert "classifier" in caplog.text


def test_from_videos_to_an_answer(tmp_path, vrzoo, small_backbone):
    for number in range(3):
        zoo.video(tmp_path / "videos" / f"gif{number}.mp4", 3 + 4 * number)
    frames = [Image.new("RGB", (9, 9), color) for color in ("red", "blue")]
    frames[0].save(tmp_path / "videos" / "gif3.GIF", save_all=True, append_images=frames[1:])
    zoo.write(tmp_path / "videos" / "broken.avi", "not a video")
    command = "extract", tmp_path / "videos", "--out", tmp_path / "data", *small_backbone
    assert "broken.avi" in vrzoo.refusal(*command, "--maps", 2)
    assert vrzoo.json("inspect", tmp_path / "data" / "videos_appearance_feat.h5")["shape"] == [4, 4, 8, 2, 2]
    assert vrzoo.json("inspect", tmp_path / "data" / "videos_motion_feat.h5")["count"] == 4
    assert "choose another --out" in vrzoo.refusal(*command)

    zoo.write(tmp_path / "data" / "Train_action_question.csv", zoo.tgif_table("action", 4))
    for model in ("hcrn", "cliprn-mac"):
        run = vrzoo.train(model, tmp_path / "data", tmp_path / model)
        asked = (
            "predict",
            run,
            "--video",
            tmp_path / "videos" / "gif1.mp4",
            "--question",
            "What does the man do?",
        )
        with shown_to_the_model("appearance") as shown:
            vrzoo(*asked, "--options", "jump", "wave")
        expected = stored(tmp_path / "data" / "videos_appearance_feat.h5", "resnet_features", "gif1")
        np.testing.assert_allclose(shown[0][0], expected, rtol=1e-5)
        assert "--options" in vrzoo.refusal(*asked)


def test_a_motion_backbone_of_your_own_runs_only_when_named(tmp_path, vrzoo, small_backbone):
    video, motion = zoo.video(tmp_path / "videos" / "gif0.mp4"), ("--motion", f"{__name__}:brightness")
    vrzoo("extract", video.parent, "--out", tmp_path, *small_backbone, *motion)
    with h5py.File(tmp_path / "videos_motion_feat.h5") as file:
        np.testing.assert_allclose(file["resnext_features"][0], 20 * clip_frames(12, 4, 4), atol=4)
    zoo.write(tmp_path / "Train_count_question.csv", zoo.tgif_table("count", 1))
    asked = (
        "predict",
        vrzoo.train("hcrn", tmp_path, tmp_path / "run"),
        "--video",
        video,
        "--question",
        "What?",
    )
    assert "add --motion" in vrzoo.refusal(*asked)
    with shown_to_the_model("motion") as shown:
        vrzoo(*asked, *motion)
    np.testing.assert_allclose(shown[0][0], 20 * clip_frames(12, 4, 4), atol=4)


@pytest.mark.slow
def test_the_default_backbone(tmp_path, vrzoo):
    require("microsoft/resnet-50")
    vrzoo("extract", zoo.video(tmp_path / "a.mp4").parent, "--out", tmp_path, "--clips", 1, "--frames", 2)
    assert vrzoo.json("inspect", tmp_path / "videos_appearance_feat.h5")["shape"] == [1, 2, 2048]


@pytest.mark.slow
def test_from_images_to_priors_and_an_answer(tmp_path, vrzoo):
    require(GROUNDER)
    image, path = Image.new("RGBA", (200, 100)), tmp_path / "CLEVR_train_000005.png"
    ImageDraw.Draw(image).ellipse((20, 20, 80, 80), "red")
    ImageDraw.Draw(image).rectangle((120, 20, 180, 80), "blue")
    image.save(path)
    vrzoo("extract", tmp_path, "--out", tmp_path, "--regions", 8)
    texts = "Is there a red ball?", "Is there a blue block?"
    asked = [{"image_index": 5, "question": text, "answer": "yes"} for text in texts]
    zoo.write(tmp_path / "CLEVR_train_questions.json", {"questions": asked})
    vrzoo("ground", tmp_path, "--data", tmp_path, "--parser", "clevr")
    data = datasets.load(tmp_path, "train")
    ball, block = (
        data.regions("5").boxes[p.objects.argmax()] for p in datasets.find_priors(tmp_path, "train", data)
    )
    assert ball[2] < 0.5 < block[0]
    run = vrzoo.train("lognet", tmp_path, tmp_path / "run", "gap=full", "hops=2")
    with shown_to_the_model("features") as shown:
        vrzoo("explain", run, "--image", path, "--question", texts[0], "--out", run / "a.png")
    np.testing.assert_allclose(shown[0][0], data.regions("5").features, atol=1e-4)
    shared = overlaps(data.regions("5").boxes, data.regions("5").boxes)
    assert np.triu(shared, 1).max() <= 0.7


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        (["--grid", 2, "--backbone"], {"model_type": "vit_mae"}, "ViT-MAE hides and shuffles"),
        (["--grid", 2, "--backbone"], {"architecture": "resnet18", "pretrained_cfg": {}}, "a timm model"),
        (["--grid", 2, "--backbone"], {"model_type": "timm_wrapper"}, "a timm model"),
        (["--detector"], {"model_type": "owlv2"}, "padded square"),
    ],
)
def test_a_model_whose_features_would_be_wrong_is_refused_by_name(tmp_path, vrzoo, options, config, message):
    media.picture(tmp_path / "media" / "a.png")
    zoo.write(tmp_path / "model" / "config.json", config)
    assert message in vrzoo.refusal(
        "extract", tmp_path / "media", "--out", tmp_path, *options, tmp_path / "model"
    )
    assert not list(tmp_path.glob("*.h5"))
