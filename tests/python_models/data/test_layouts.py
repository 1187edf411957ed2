"""Each split gets its own features, and each dataset its own reader."""

import base64
import json
import pickle
import shutil

import h5py
import numpy as np
import pytest

from python_models.core.errors import InputError, InputWarning, MissingSplit
from python_models.data import glove
from python_models.data.folders import recognize
from python_models.data.image import datasets as images
from python_models.data.image import vqa
from python_models.data.image.region_files import open_region_files
from python_models.data.image.regions import by_image_id
from python_models.data.inspection import inspect
from python_models.data.io.text import read_text, reading_as, text_start
from python_models.data.video import datasets as videos
from python_models.data.video import subtitles
from tests.support import zoo

BOTH = "appearance", "motion"
BOXES = np.array([[0, 10, 20, 40]] * 3, np.float32)  # in an image of 80 by 40
NEXT_QA = "video,frame_count,question,answer,qid,type,a0,a1,a2,a3,a4\n" + "".join(
    f"{video},300,why does Orla stop,{video},0,{kind},{','.join(zoo.ACTIONS)}\n"
    for video, kind in enumerate(["CW", "TN", "DL"])
)


def lognet_file(path, value):
    path.parent.mkdir(exist_ok=True)
    sizes = {"ids": [0, 1], "widths": [80] * 2, "heights": [40] * 2, "boxes": [BOXES.T] * 2}
    zoo.write_hdf5(path, obj_features=np.full((2, 5, 3), value, np.float32), **sizes)


def npz_files(folder, value):
    folder.mkdir(exist_ok=True)
    for image in range(2):
        np.savez(folder / f"{image}.npz", x=np.full((5, 3), value), bbox=BOXES, image_w=80, image_h=40)


def tsv_line(*start, features):
    coded = [base64.b64encode(array.tobytes()).decode() for array in (BOXES, features)]
    return "\t".join([*map(str, start), "3", *coded]) + "\n"


def tsv_file(path, value):
    zoo.write(path, "".join(tsv_line(n, 80, 40, features=np.full((3, 5), value, "f4")) for n in range(2)))


@pytest.mark.parametrize(
    ("write", "name"),
    [(lognet_file, "{}_feat.h5"), (lognet_file, "{}/feat.h5"), (npz_files, "{}"), (tsv_file, "{}_obj36.tsv")],
)
def test_each_split_of_clevr_has_its_own_features(tmp_path, write, name):
    write(zoo.clevr(tmp_path, 2) / name.format("train"), 1)
    with pytest.raises(InputError, match="no region features for 'val'"):
        images.load(tmp_path, "val")
    write(tmp_path / name.format("val"), 2)
    assert [images.load(tmp_path, split).regions("0").features.mean() for split in ("train", "val")] == [1, 2]


@pytest.mark.parametrize(("write", "name"), [(lognet_file, "feat.h5"), (npz_files, "x"), (tsv_file, "x.tsv")])
def test_unmarked_features_of_clevr_serve_one_split(tmp_path, write, name):
    write(zoo.clevr(tmp_path, 2) / name, 1)
    images.load(tmp_path, "train")
    with pytest.raises(InputError, match="does not say which split"):
        images.load(tmp_path, "val")
    (tmp_path / "CLEVR_train_questions.json").unlink()
    assert images.load(tmp_path, "val").regions("1").features.mean() == 1


def test_an_id_that_two_names_share_goes_to_the_splits_or_to_neither():
    assert "1" not in by_image_id([("cat_1", "cat"), ("dog_1", "dog")], "val")
    assert by_image_id([("val/1", "right"), ("train/1", "wrong")], "val")["1"] == "right"


def test_more_forms_of_bottom_up_features(tmp_path):
    features = zoo.noise(3, 2048)
    for number in range(4):
        (tmp_path / str(number)).mkdir()
    np.savez(tmp_path / "0" / "42.npz", x=features, bbox=BOXES, image_w=80, image_h=40)
    np.savez(tmp_path / "1" / "42.npz", x=features.T, bbox=BOXES, width=80, height=40)
    labels = ["QUJD" * 8] * 4
    path = zoo.write(
        tmp_path / "2" / "x.tsv", tsv_line("COCO_val2014_0042", 40, 80, *labels, features=features)
    )
    for number in range(3):
        found = open_region_files(tmp_path / str(number), "val")("42")
        np.testing.assert_equal(tuple(found), (features, [[0, 0.25, 0.25, 1]] * 3, 3))
    assert inspect(path)["count"] == 1
    np.save(tmp_path / "3" / "42.npy", features)
    with pytest.warns(InputWarning, match="no boxes"):
        np.testing.assert_equal(open_region_files(tmp_path / "3", "val")("42").features, features)


def test_gqas_spatial_features_are_not_silently_dropped(tmp_path):
    shutil.copy(zoo.gqa(tmp_path) / "gqa_objects_merged_info.json", tmp_path / "gqa_spatial_merged_info.json")
    with pytest.raises(InputError, match=r"lacks gqa_spatial\.h5"):
        images.load(tmp_path, "val")
    zoo.write_hdf5(tmp_path / "gqa_spatial.h5", features=zoo.noise(6, 5, 2, 2))
    regions = images.load(tmp_path, "val").regions
    assert (regions.layout, regions("n0").real) == ("gqa_objects+gqa_spatial", 3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_features_that_are_not_finite_are_refused(tmp_path, bad):
    for write, name in ((lognet_file, "a/feat.h5"), (npz_files, "b"), (tsv_file, "c/x.tsv")):
        write(tmp_path / name, bad)
        with pytest.raises(InputError, match="not finite"):
            open_region_files(tmp_path / name[0], "val")("0")
    with h5py.File(zoo.tgif(tmp_path) / "x_motion_feat.h5", "r+") as file:
        file["resnext_features"][3, 0, 0] = bad
    with pytest.raises(InputError, match=r"x_motion_feat\.h5.*not finite"):
        videos.load(tmp_path, "", "test", BOTH).fingerprint()


def test_one_id_with_two_features_is_refused(tmp_path):
    with h5py.File(zoo.tgif(tmp_path) / "x_motion_feat.h5", "r+") as file:
        file["ids"][0] = file["ids"][1]
    with pytest.raises(InputError, match="rows 0 and 1 differ"):
        videos.load(tmp_path, "", "test", BOTH)


def test_a_missing_video_is_not_taken_for_another(tmp_path):
    zoo.write(tmp_path / "Test_count_question.csv", zoo.tgif_table("count", 3))
    zoo.write_hdf5(
        tmp_path / "x_motion_feat.h5",
        names=[b"gif0", b"gif1", b"video2"],
        resnext_features=zoo.noise(3, 2, 2),
    )
    with pytest.raises(InputError, match=r"2 \(gif2\)"):
        videos.load(tmp_path, "", "test", ["motion"])


def test_a_fingerprint_follows_the_content(tmp_path):
    def fingerprint():
        return videos.load(tmp_path, "", "test", BOTH).fingerprint()

    table = zoo.tgif(tmp_path) / "Test_action_question.csv"
    before = fingerprint()
    zoo.write(table, zoo.tgif_table("action").replace("\t", ";"))
    assert fingerprint() == before
    with h5py.File(tmp_path / "x_motion_feat.h5", "r+") as file:
        file["resnext_features"][7] += 1
    zoo.write(table, zoo.tgif_table("action").replace("\t3\tQ3", "\t1\tQ3"))
    assert [name for name, value in fingerprint().items() if value != before[name]] == ["questions", "motion"]


def test_next_qa(tmp_path):
    zoo.write(tmp_path / "val.csv", NEXT_QA)
    features = zoo.noise(3, 16, 6)
    for split, own in (("train", features * 0), ("val", features)):
        zoo.write_hdf5(tmp_path / f"app_mot_{split}.h5", ids=[2, 1, 0], feat=own)
    assert recognize(tmp_path, "video") == inspect(tmp_path / "val.csv")["format"] == "next-qa"
    data = videos.load(tmp_path, "", "val", BOTH)
    assert [(q.id, q.options[q.answer][0], q.group) for q in data.questions] == [
        ("0_0", "jump", "causal"),
        ("1_0", "spin", "temporal"),
        ("2_0", "wave", "descriptive"),
    ]
    np.testing.assert_equal(data.features["appearance"](data.questions[0]).reshape(16, 3), features[2, :, :3])
    np.testing.assert_allclose(data.features["motion"](data.questions[0])[1], features[2, 4:8, 3:].mean(0))

    zoo.write(tmp_path / "val.csv", "video,question,answer,qid,type\n7,why does Orla stop,to rest,0,CW")
    with pytest.raises(InputError, match="only the multiple-choice task"):
        videos.load(tmp_path, "", "val", ())
    zoo.write(tmp_path / "val.csv", "video,question,answer,qid,type\n7,who stops,orla,0,14")
    assert recognize(tmp_path, "video") == "msvd-qa/msrvtt-qa"
    zoo.write(tmp_path / "train.csv", NEXT_QA)
    with pytest.raises(InputError, match="msrvtt-qa and next-qa"):
        recognize(tmp_path, "video")


@pytest.mark.parametrize("name", ["{}.json", "{}_qa.json", "SVQA_{}_questions.json"])
def test_svqa_in_a_file_for_each_split(tmp_path, name):
    for split, video in (("train", 1), ("val", 2)):
        zoo.write(tmp_path / name.format(split), [{"question": "How many?", "id": video, "ans": 3}])
    assert [question.video for question in videos.load(tmp_path, "", "val", ()).questions] == ["2"]
    zoo.write(tmp_path / "val_svqa_ids.txt", "1")
    assert [question.video for question in videos.load(tmp_path, "", "val", ()).questions] == ["1"]


def test_our_val_of_tgif_is_not_mixed_with_the_authors_train(tmp_path):
    zoo.authors_questions(zoo.tgif(tmp_path), "tgif-qa_action_train_questions.pt")
    with pytest.raises(MissingSplit, match="action_val_questions"):
        videos.load(tmp_path, "", "val", ())


def test_rephrasings_that_share_an_id_or_have_no_word_all_count(tmp_path):
    about = [{"question_id": 9100, "image_id": image} for image in (1, 2)]
    questions = [about[0] | {"question": "?", "rephrasing_of": 910}, about[1] | {"question": "Red?"}]
    notes = [
        own | {"answers": [{"answer": answer}]} for own, answer in zip(about, ("no", "yes"), strict=True)
    ]
    asked = vqa.read_file(
        zoo.write(tmp_path / "q", {"questions": questions}), zoo.write(tmp_path / "a", {"annotations": notes})
    )
    assert [(q.words, q.answer, q.original) for q in asked] == [
        (("?",), "no", "910"),
        (("red",), "yes", "9100"),
    ]


@pytest.mark.parametrize(
    "marked", ["<i>Tea</i> & <B>cake</B> < 3", '{\\an8}<font color="#fff">Tea &amp;<br>cake</font> &lt; 3']
)
def test_subtitle_markup_is_not_words(tmp_path, marked):
    srt = zoo.write(tmp_path / "a.srt", f"1\n00:00:01,000 --> 00:00:02,000\n{marked}\n")
    lines = zoo.write(
        tmp_path / "a.jsonl", {"vid_name": "a", "sub": [{"start": 1, "end": 2, "text": marked}]}
    )
    for cues in (subtitles.read_srt(srt), subtitles.read_lines(lines)["a"]):
        assert cues[0].words == ("tea", "&", "cake", "<", "3")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_decoding_serves_whole_files_their_starts_and_streams(tmp_path, encoding):
    text = "café 1 2\n" + f"a{'é' * 995} 3 4\n" * 99
    path = zoo.write(tmp_path / "glove.txt", text.replace("\n", "\r\n").encode(encoding))
    with reading_as("windows-1252"):  # which leaves Unicode files as they are
        assert read_text(path) == text
        assert dict(glove.entries(path, {"café"}))["café"].tolist() == [1, 2]
    assert encoding == "cp1252" or text.startswith(text_start(path))


def test_a_late_line_in_another_encoding_is_named(tmp_path):
    path = zoo.write(tmp_path / "glove.txt", (f"{'a' * 995} 3 4\n" * 99 + "café 1 2").encode("cp1252"))
    with pytest.raises(InputError, match="line 100 is not UTF-8"):
        list(glove.entries(path))


def test_word_vectors_that_are_not_finite_are_refused(tmp_path):
    vectors = {"cat": np.array([1, np.nan])}
    for name, content in (("glove.txt", "the 1 2\ncat 1e39 2"), ("glove.pkl", pickle.dumps(vectors))):
        with pytest.raises(InputError, match=f"{name}.* finite"):
            glove.word_vectors(str(zoo.write(tmp_path / name, content)), None, ["cat"])
    names = {"video_ids": [1, 2], "video_names": [1, 2]}
    zoo.authors_questions(tmp_path, "x_train_questions.pt", glove=np.full((7, 2), np.nan), **names)
    with pytest.raises(InputError, match="finite"):
        videos.load(tmp_path, "", "train", ())


def test_inspect_knows_a_single_graph(tmp_path):
    own = {"nodes": {"a": {"role": "pump"}, "b": {}}, "edges": [["a", "feeds", "b"]]}
    assert inspect(zoo.write(tmp_path / "a", own)) == {"format": "graph", "count": 2, "edges": 1}
    one = json.loads((zoo.gqa(tmp_path) / "val_sceneGraphs.json").read_text())["n0"]
    assert inspect(zoo.write(tmp_path / "b", one)) == {"format": "gqa-scene-graphs", "count": 1, "objects": 2}
