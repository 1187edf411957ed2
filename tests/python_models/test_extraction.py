import h5py
import numpy as np
import pytest
import transformers
from PIL import Image, ImageDraw

from python_models.data.image import datasets
from python_models.data.video.features import clip_frames
from python_models.errors import InputError
from python_models.extraction.images import GROUNDER
from python_models.extraction.store import FeatureStore
from python_models.extraction.videos import read_clips
from python_models.pretrained_models import from_pretrained
from tests.support import zoo


def require(name):
    try:
        from_pretrained(transformers.AutoConfig, name)
    except InputError as error:
        pytest.skip(str(error))


def brightness(clips):
    return clips.mean((2, 3, 4))


@pytest.fixture(scope="module")
def small_backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(folder)
    settings = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}
    zoo.write(folder / "preprocessor_config.json", settings)
    return "--backbone", folder, "--clips", 4, "--frames", 4


def test_clips_are_the_authors(tmp_path):
    assert clip_frames(10, 2, 8).tolist() == [[0, 0, 1, 2, 3, 4, 5, 6], [2, 3, 4, 5, 6, 7, 8, 9]]
    pictures, places = read_clips(zoo.video(tmp_path / "a.mp4"), 3, 4)
    np.testing.assert_allclose(brightness(pictures[places]), 20 * clip_frames(12, 3, 4), atol=4)


def test_an_interrupted_extraction_resumes(tmp_path):
    media, seen = {name: tmp_path / name for name in "abc"}, []

    def extract(path):
        seen.append(path.name)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return {"x": np.full(2, ord(path.name))}

    with pytest.raises(KeyboardInterrupt):
        FeatureStore({"x": tmp_path / "x.h5"}, {}).fill(media, extract)
    for more in ({}, {"0": tmp_path / "0"}):
        assert FeatureStore({"x": tmp_path / "x.h5"}, {}).fill(media | more, extract) == []
    assert seen == list("abbc0")
    with h5py.File(tmp_path / "x.h5") as file:
        assert file["x"][:, 0].tolist() == [ord(name) for name in file["names"]] == list(b"0abc")
    assert [path.name for path in tmp_path.iterdir()] == ["x.h5"]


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
        assert vrzoo.json(*asked, "--options", "jump", "wave")["answer"] in ("jump", "wave")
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
    assert 1 <= vrzoo.json(*asked, *motion)["answer"] <= 10


def test_the_default_backbone(tmp_path, vrzoo):
    require("microsoft/resnet-50")
    vrzoo("extract", zoo.video(tmp_path / "a.mp4").parent, "--out", tmp_path, "--clips", 1, "--frames", 2)
    assert vrzoo.json("inspect", tmp_path / "videos_appearance_feat.h5")["shape"] == [1, 2, 2048]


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
    assert (
        vrzoo.json("explain", run, "--image", path, "--question", texts[0], "--out", run / "a.png")["answer"]
        == "yes"
    )
