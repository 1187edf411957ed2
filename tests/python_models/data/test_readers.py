import base64
import gzip
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from python_models.core.errors import InputError
from python_models.data import glove
from python_models.data.graph import clevr as clevr_files
from python_models.data.image import datasets as images
from python_models.data.image import vqa
from python_models.data.image.region_files import open_region_files
from python_models.data.inspection import inspect
from python_models.data.io.pickles import read_pickle
from python_models.data.io.text import reading_as
from python_models.data.video import datasets as videos
from python_models.data.video import subtitles, tgif
from python_models.data.video.features import open_features
from tests.support import zoo

SAVED_AS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
}
TABLE_SAVED_AS = SAVED_AS | {
    "LF": lambda text: text.replace("\r\n", "\n"),
    "CR": lambda text: text.replace("\r\n", "\r"),
    "commas": lambda text: text.replace("\t", ","),
    "semicolons": lambda text: text.replace("\t", ";"),
    "title": lambda text: "TGIF-QA, action\n" + text,
    "upper-case header": lambda text: text[:40].upper() + text[40:],
}
SAMPLES = {
    **{"tgif-qa/Test_action_question.csv": 2274, "tgif-qa/Test_transition_question.csv": 6232},
    **{"tgif-qa/Test_count_question.csv": 3554, "tgif-qa/Test_frameqa_question.csv": 2000},
    **{"tgif-qa/Train_action_question.csv": 2048, "hcrn-preprocessed/tgif-qa_action_val_questions.pt": 2048},
    **{"msvd-qa/val_qa.json": 6415, "msvd-qa/youtube_mapping.txt": 1970, "msrvtt-qa/val.csv": 1000},
    **{"gqa/val_bal_tail_-0.7.json": 1358, "gqa/ood_testdev_tail.json": 300, "gqa/questions1.json": 1},
    **{"gqa/debug_sceneGraphs.json": 4, "gqa/debug_programs.json": 2, "tvqa/tvqa_test_public.jsonl": 405},
    **{"vqa-v2/vqa_questions_test.gzip": 2962, "vqa-v2/vqa_annotatons_test.gzip": 2962},
    **{"vqa-v2/questions.json": 3, "vqa-v2/annotations.json": 3, "ai2d/questions/0.png.json": 2},
    **{"svqa/train_svqa_ids.txt": 8400, "bottom-up/0.npz": 40, "bottom-up/1001.npz": 13},
    **{"glove/glove.840B.300d.txt": 100, "glove/glove.6B.100d.sample.txt.gz": 100},
}


@zoo.needs_samples
@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_gives_its_stated_count(vrzoo, name):
    assert vrzoo.json("inspect", zoo.SHARED / "formats" / name)["count"] == SAMPLES[name]


@zoo.needs_samples
def test_our_words_are_those_of_the_authors_pickle():
    formats = zoo.SHARED / "formats"
    ours = {q.video: q for q in tgif.read_file(formats / "tgif-qa" / "Train_action_question.csv", "action")}
    theirs = videos.load(formats / "hcrn-preprocessed", "", "val", ()).questions
    assert len(theirs) == 2048
    assert [q[1:] for q in theirs] == [ours[q.video][1:] for q in theirs]


@pytest.mark.parametrize("variant", TABLE_SAVED_AS)
def test_a_table_as_users_save_it(tmp_path, variant):
    text = zoo.tgif_table("action")
    clean, saved = zoo.write(tmp_path / "a", text), zoo.write(tmp_path / "b", TABLE_SAVED_AS[variant](text))
    assert list(tgif.read_file(saved, "action")) == list(tgif.read_file(clean, "action"))
    assert inspect(saved) == inspect(clean)


@pytest.mark.parametrize(
    ("word", "encoding", "expected"),
    [("郸测乖昆" * 9, "utf-8", "郸测乖昆" * 9), ("Cafe\u0301", "utf-8", "café"), ("café", "cp1252", "café")],
)
def test_letters_and_numbers_survive_their_spelling(tmp_path, word, encoding, expected):
    path = tmp_path / "Test_count_question.csv"
    path.write_text(f"gif_name,question,answer,key\ngif,how often {word},4E+00,1\n", encoding)
    with reading_as(encoding):
        assert [(q.words[-1], q.answer) for q in tgif.read_file(path, "count")] == [(expected, 4)]


@pytest.mark.parametrize("variant", SAVED_AS)
def test_json_as_users_save_it(tmp_path, clevr, variant):
    for path in clevr.glob("*val*"):
        assert inspect(
            zoo.write(tmp_path / path.name.upper(), SAVED_AS[variant](path.read_text()))
        ) == inspect(path)
    assert [asked for _, asked in clevr_files.read(tmp_path, "val")] == [
        a for _, a in clevr_files.read(clevr, "val")
    ]


def test_counts_of_zero_are_raised_to_one(tmp_path):
    asked = tgif.read_file(zoo.write(tmp_path / "a", zoo.tgif_table("count", 4)), "count")
    assert [question.answer for question in asked] == [1, 2, 4, 6]


def test_a_bad_row_is_named(tmp_path):
    path = zoo.write(tmp_path / "a.csv", zoo.tgif_table("action").replace("\t3\tQ3\t", "\t7\tQ3\t"))
    with pytest.raises(InputError, match=r"a\.csv: line 5: .*'7'"):
        inspect(path)


def test_video_features_are_joined_by_id(tmp_path):
    data = videos.load(zoo.tgif(tmp_path), "", "test", ("appearance", "motion"))
    assert data.features.keys() == {"appearance", "motion"}
    for features in data.features.values():
        assert [round(features(question).mean() * 32) for question in data.questions] == list(range(30))


def test_tgif_holds_out_whole_videos_for_validation(tmp_path):
    train, val = (
        {q.video for q in videos.load(zoo.tgif(tmp_path), "", s, ()).questions} for s in ("train", "val")
    )
    assert 0 < len(val) < 8 and not train & val and len(train | val) == 30


def test_msvd_and_svqa(tmp_path):
    zoo.write(
        tmp_path / "a" / "val_qa.json", [{"id": 9, "video_id": 2, "question": "who runs?", "answer": "Man"}]
    )
    zoo.write(tmp_path / "a" / "youtube_mapping.txt", "-x_1_2 vid1\n-y_3_4 vid2")
    assert videos.load(tmp_path / "a", "", "val", ()).questions[0][:5] == (
        "9",
        "2",
        "-y_3_4",
        ("who", "runs"),
        "man",
    )
    records = [
        {"id": key, "question": "how many?", "ans": 3, "program": [{"function": "count"}]} for key in ("4", 5)
    ]
    zoo.write(tmp_path / "b" / "questions.json", records)
    zoo.write(tmp_path / "b" / "val_svqa_ids.txt", "4\n")
    assert [(q.video, q.answer, q.group) for q in videos.load(tmp_path / "b", "", "val", ()).questions] == [
        ("4", "3", "count")
    ]


def test_the_authors_pickle_gives_each_question_its_own_options_count_and_vectors(tmp_path):
    videos_named = {"video_ids": [1, 2], "video_names": ["a", "b"]}
    options = {
        "ans_candidates": np.array([[[5], [6]], [[6], [4]]]),
        "ans_candidates_len": np.ones((2, 2), int),
    }
    name = "tgif-qa_{}_train_questions.pt"
    zoo.authors_questions(tmp_path, name.format("action"), answers=[1, 0], **options, **videos_named)
    zoo.authors_questions(tmp_path, name.format("count"), answers=[0, 10], glove=np.eye(7), **videos_named)
    asked = videos.load(tmp_path, "action", "train", ()).questions
    assert [(q.options, q.answer) for q in asked] == [((("cat",), ("dog",)), 1), ((("dog",), ("it",)), 0)]
    counted = videos.load(tmp_path, "count", "train", ())
    assert [question.answer for question in counted.questions] == [1, 10]
    assert counted.word_vectors["cat"].argmax() == 5


def test_features_of_each_task_and_of_the_wrong_shape(tmp_path):
    for task in ("action", "count"):
        zoo.write(tmp_path / f"Test_{task}_question.csv", zoo.tgif_table(task, 2))
    zoo.write_hdf5(
        tmp_path / "tgif-qa_action_motion_feat.h5", ids=[0, 1], resnext_features=np.ones((2, 3, 4))
    )
    zoo.write_hdf5(tmp_path / "tgif-qa_count_motion_feat.h5", ids=[0, 1], resnext_features=np.ones((2, 4)))
    assert videos.load(tmp_path, "action", "test", ["motion"]).features["motion"].shape == (3, 4)
    with pytest.raises(InputError, match=r"\[2, 4\], not \[videos, clips, channels\]"):
        videos.load(tmp_path, "count", "test", ["motion"])
    with pytest.raises(InputError, match="more than one file of motion features"):
        open_features(tmp_path, "frameqa", "motion", [])


def test_the_groups_of_gqa_and_of_rephrasings(tmp_path):
    assert images.load(zoo.gqa(tmp_path / "a"), "val").questions[0].groups == ("query", "about attr", "open")
    asked = images.load(zoo.vqa(tmp_path / "b", "valrep2014_humans_og", rephrased=True), "valrep").questions
    assert [question.groups[1] for question in asked[:2]] == ["original", "rephrased"]


def test_a_long_question_has_more_than_seven_words(tmp_path):
    asked = [{"question_id": length, "image_id": 1, "question": "word " * length} for length in (7, 8)]
    assert [q.id for q in vqa.read_file(zoo.write(tmp_path / "a", {"questions": asked}), long_only=True)] == [
        "8"
    ]


def test_subtitles_in_either_format(tmp_path):
    cues = subtitles.read_srt(
        zoo.write(
            tmp_path / "a.srt",
            "1\r\n00:00:01,000 --> 00:00:02,500\r\n(Zoé:) Hi\r\nthere\r\n".encode("utf-16"),
        )
    )
    line = {"vid_name": "a", "sub": [{"start": 1, "end": 2.5, "text": "(Zoé:) Hi there"}]}
    assert subtitles.read_lines(zoo.write_lines(tmp_path / "a.jsonl", [line])) == {"a": cues}
    assert subtitles.passage(cues, (2, 9))[-2:] == ("hi", "there")
    assert subtitles.passage(cues, (3, 9)) == ()


def test_glove_tokens_with_quotes_and_spaces(tmp_path):
    path = zoo.write(tmp_path / "glove.txt", 'the 1 2\n" 3 4e-1\n. . . 5 6\n')
    assert {word: vector[0] for word, vector in glove.entries(path)} == {"the": 1, '"': 3, ". . .": 5}
    assert glove.word_vectors("auto", tmp_path, ["the", ".", "cat"]).keys() == {"the"}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_hold_arrays_and_run_nothing(tmp_path, protocol):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    plain = {"a": np.arange(6).reshape(2, 3), "b": np.array(["x", "yz"]), "c": [np.int64(3)]}
    np.testing.assert_equal(read_pickle(zoo.write(tmp_path / "a", pickle.dumps(plain, protocol))), plain)
    for content in (Planted(), np.array([None])):
        with pytest.raises(InputError, match="not allowed"):
            read_pickle(zoo.write(tmp_path / "a", pickle.dumps({"a": content}, protocol)))
    assert not (tmp_path / "ran").exists()


def test_every_layout_of_region_features_gives_the_same_regions(tmp_path):
    features, boxes = zoo.noise(3, 5), np.array([[0, 10, 20, 40]] * 3, np.float32)
    folders = [tmp_path / str(number) for number in range(5)]
    coded = [base64.b64encode(array.tobytes()).decode() for array in (boxes, features)]
    zoo.write(folders[0] / "x.tsv", "\t".join(["42", "80", "40", "3", *coded]) + "\r\n")
    for folder in folders[1:]:
        folder.mkdir()
    np.savez(
        folders[1] / "COCO_val2014_000000000042.jpg.npz", x=features.T, bbox=boxes, image_w=80, image_h=40
    )
    np.savez(folders[2] / "42.npz", x=features, bbox=boxes, width=80, height=40)
    extra = {
        name: np.vstack([a[:1] + 1, a]).T[None] for name, a in (("obj_features", features), ("boxes", boxes))
    }
    zoo.write_hdf5(folders[3] / "val_feature.h5", ids=[42], widths=[80], heights=[40], **extra)
    zoo.write_hdf5(
        folders[4] / "gqa_objects_3.h5", features=[features * 0, features], bboxes=[boxes * 0, boxes]
    )
    zoo.write(folders[4] / "gqa_objects_info.json", {"42": {"file": 3, "idx": 1, "width": 80, "height": 40}})
    for folder in folders:
        np.testing.assert_equal(
            tuple(open_region_files(folder, "val")("42")), (features, [[0, 0.25, 0.25, 1]] * 3, 3)
        )


def test_a_missing_image_is_named(tmp_path):
    next(zoo.vqa(tmp_path).glob("*8.jpg.npz")).unlink()
    with pytest.raises(InputError, match="lacks 1 of the images that are asked about: 8"):
        images.load(tmp_path, "train")


def test_a_fraction_keeps_whole_images(clevr):
    asked = images.load(clevr, "train", fraction=0.25).questions
    assert (len({question.image for question in asked}), len(asked)) == (3, 24)


def test_clevr_humans_uses_the_scenes_of_its_split(tmp_path):
    question = {"image_index": 2, "question": "What's shiny?", "answer": "cube"}
    zoo.write(zoo.clevr(tmp_path, 3) / "CLEVR-Humans-val.json", {"questions": [question]})
    data = images.load(tmp_path, "humans-val")
    assert data.questions[0].words == ("what", "'s", "shiny")
    np.testing.assert_equal(data.regions("2"), images.load(tmp_path, "val").regions("2"))


@pytest.fixture(scope="module")
def every_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for write in (zoo.tgif, zoo.tvqa, zoo.gqa, zoo.vqa, lambda folder: zoo.clevr(folder, 1)):
        write(folder)
    zoo.authors_questions(folder, "x_val_questions.pt", video_ids=[1, 2])
    zoo.write(folder / "glove.txt", "the 0.1 0.2\ncat 0.3 0.4\n")
    zoo.write(folder / "parses.txt", "1\t(S (NP a cat) sat)\n")
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_an_empty_or_halved_file_is_named(tmp_path, every_file):
    for path in every_file:
        assert inspect(path)["count"] > 0
        content = path.read_bytes()
        for kept in (0, len(content) // 2 + 1)[: 1 if path.suffix in (".srt", ".txt") else 2]:
            with pytest.raises(InputError, match=path.name):
                inspect(zoo.write(tmp_path / path.name, content[:kept]))


@settings(max_examples=400)
@given(data=st.data())
def test_a_damaged_file_gives_a_report_or_a_message(every_file, data):
    path = data.draw(st.sampled_from([path for path in every_file if path.suffix != ".h5"]))
    content = path.read_bytes()
    start, junk = data.draw(st.integers(0, len(content))), data.draw(st.binary(max_size=4))
    damaged = content[:start] + junk + content[start + data.draw(st.integers(0, 30)) :]
    written = zoo.write(every_file[0].parent / "damaged", damaged)
    try:
        report = inspect(written)
    except InputError as error:
        assert str(written) in str(error)
    else:
        assert damaged != content or report["count"] == inspect(path)["count"]
