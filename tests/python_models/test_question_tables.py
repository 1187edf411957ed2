import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from python_models.data.folders import recognize
from python_models.data.inspection import inspect
from python_models.data.io.question_tables import read_questions, read_split
from python_models.data.text import normalize_value
from python_models.errors import InputError, InputWarning, MissingSplit
from tests.support import zoo

TABLE = 'question,answer,image,type\n"Red, or café?",Red,p/0.png,colour\nHow many?,3,p/1.png,\n'
SAVED_AS = {
    "train.tsv": TABLE.replace(",", "\t").replace("\t or", ", or"),
    "TRAIN.CSV": TABLE.replace(",", ";").replace("; or", ", or").replace("\n", "\r\n").encode("cp1252"),
    "train.csv.gz": gzip.compress(("My questions\n\n" + TABLE + ",,,\n").encode("utf-16")),
    "train.csv": TABLE.replace("question,", " Question ,")
    .replace("p/0", ".\\p\\0")
    .replace("3,p/1.png,", "3.0,p/1.png"),
    "train.jsonl": '\ufeff{"Question": "Red, or caf\\u00e9?", "answer": "red.", '
    '"image": "p/0.png", "type": "colour"}'
    '\n\n{"question": "How many?", "answer": 3, "image": "p/1.png", "type": null, "notes": [1]}',
}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(30):
        zoo.write(folder / f"{number}.png", "")
    return folder


@pytest.fixture
def folder(tmp_path, pictures):
    (tmp_path / "p").symlink_to(pictures)
    return tmp_path


def choices(folder, *rows):
    lines = ["question,option_0,option_1,option_2,answer", *(f"Which?,{row}" for row in rows)]
    return [(row.choice, row.answer) for row in read_questions(zoo.write(folder / "a.csv", "\n".join(lines)))]


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_as_users_save_it(folder, name):
    path = zoo.write(folder / name, SAVED_AS[name])
    assert recognize(folder, "image") == "table"
    assert [(row.question, row.answer, row.path, row.type) for row in read_questions(path)] == [
        ("Red, or café?", "red", folder / "p" / "0.png", "colour"),
        ("How many?", "3", folder / "p" / "1.png", "all"),
    ]
    assert (inspect(path)["count"], inspect(path)["images"]) == (2, 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("p/1.png", "p/x.png", r"train\.csv: row 3: the image p/x\.png is missing"),
        ("p/1.png", "", "row 3 names no image"),
        (",3,", ",,", "row 3 has no answer"),
        ("How many?", "", "row 3 has no question"),
        ("How many?", "word " * 513, "row 3: .* 513 words"),
        ("How many?", "Well, then, how many?", "line 3 has 6 fields.*quotes"),
        ("How many?", '"How many?', "line 3: .*quotes"),
        ("answer", "label", "row 1 has no column answer"),
        ("question", "text", "row 1 has no column question"),
        ("image", "picture", "no column image"),
        ("image", "video", "questions about videos, for hcrn"),
        ("type", "answer", "column answer twice"),
        ("type", "graph", "columns graph and image"),
        ("type", "options", "option_0"),
    ],
)
def test_a_fault_is_named_with_its_row(folder, old, new, message):
    zoo.write(folder / "train.csv", TABLE.replace(old, new))
    with pytest.raises(InputError, match=message):
        recognize(folder, "image")
        read_split(folder, "train", "image")


def test_questions_alone_are_enough_to_predict(tmp_path):
    rows = read_questions(zoo.write(tmp_path / "a.csv", 'question\nRed, or blue?\n"Big; or small?"'))
    assert [(row.question, row.answer, row.path) for row in rows] == [
        ("Red, or blue?", None, None),
        ("Big; or small?", None, None),
    ]


def test_a_test_table_has_all_answers_or_none(folder):
    zoo.write(folder / "test.csv", "question,image\nWhat?,p/0.png")
    assert read_split(folder, "test", "image")[0].answer is None
    zoo.write(folder / "test.csv", TABLE.replace(",3,", ",,"))
    with pytest.raises(InputError, match="row 3 has no answer"):
        read_split(folder, "test", "image")


def test_an_answer_is_its_options_text_or_number(tmp_path):
    expected = [(2, "cow"), (0, "dog")]
    assert choices(tmp_path, "cat,dog,Cow,cow", "dog,cat,,Dog") == expected
    assert choices(tmp_path, "cat,dog,Cow,2", "dog,cat,,0") == expected
    assert choices(tmp_path, "cat,dog,Cow,option_2", "dog,cat,,option_0") == expected
    assert choices(tmp_path, "1,2,3,1", "1,2,3,3") == [(0, "1"), (2, "3")]
    assert choices(tmp_path, "1,2,3,1", "1,2,3,0") == [(1, "2"), (0, "1")]
    with pytest.warns(InputWarning, match="row 2: .* read as texts"):
        assert choices(tmp_path, "1,2,3,1") == [(0, "1")]
    with pytest.raises(InputError, match="row 3: the answer 'pig' is none"):
        choices(tmp_path, "cat,dog,cow,cow", "cat,dog,cow,pig")
    with pytest.raises(InputError, match="row 3 has 0 options"):
        choices(tmp_path, "cat,dog,cow,cow", ",,,pig")


def test_a_tenth_of_the_images_is_held_out_whatever_the_order(folder, capsys):
    lines = [f"Is it {n}?,yes,p/{n % 30}.png" for n in range(60)]
    held_out = []
    for order in (lines, lines[::-1]):
        zoo.write(folder / "train.csv", "\n".join(["question,answer,image", *order]))
        train, val = ({row.name for row in read_split(folder, split, "image")} for split in ("train", "val"))
        assert (len(train), len(val), len(train | val)) == (27, 3, 30)
        held_out.append(val)
    assert held_out[0] == held_out[1]
    assert "3 of the 30 images" in "".join(capsys.readouterr())
    zoo.write(folder / "validation.csv", TABLE)
    assert [len(read_split(folder, split, "image")) for split in ("train", "val")] == [60, 2]


def test_one_image_is_not_held_out(folder):
    zoo.write(folder / "train.csv", TABLE.replace("1.png", "0.png"))
    assert len(read_split(folder, "train", "image")) == 2
    with pytest.raises(MissingSplit):
        read_split(folder, "val", "image")


def test_two_tables_of_one_split_are_refused(folder):
    for name in ("train.csv", "train.tsv"):
        zoo.write(folder / name, SAVED_AS[name])
    with pytest.raises(InputError, match=r"both train\.csv and train\.tsv"):
        read_split(folder, "train", "image")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    cells=st.lists(
        st.tuples(*[st.text("aé7 ,;|\t\"'\n", max_size=8).map("x{}x".format)] * 2), min_size=1, max_size=4
    ),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_any_text_comes_back_from_either_format(tmp_path_factory, cells, separator, encoding):
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("question", "answer"), *cells])
    lines = "\n".join(json.dumps({"question": q, "answer": a}, ensure_ascii=False) for q, a in cells)
    for name, text in (("a.csv", table.getvalue()), ("a.jsonl", lines)):
        rows = read_questions(zoo.write(tmp_path_factory.getbasetemp() / name, text.encode(encoding)))
        assert [(row.question, row.answer) for row in rows] == [(q, normalize_value(a)) for q, a in cells]
