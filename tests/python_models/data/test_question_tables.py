import csv
import gzip
import io
import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import python_models
from python_models.core.errors import InputError, MissingSplit
from python_models.core.text import normalize_value
from python_models.data.folders import recognize
from python_models.data.inspection import inspect
from python_models.data.io.question_tables import read_questions, read_split
from python_models.data.io.text import reading_as
from tests.support import zoo

TABLE = 'question,answer,image,type\n"Red, or café?",Red,p/0.png,colour\nHow many?,3,p/1.png,\n'
SAVED_AS = {
    "train.tsv": TABLE.replace(",", "\t").replace("\t or", ", or"),
    "TRAIN.CSV": TABLE.replace(",", ";").replace("; or", ", or").replace("\n", "\r\n").encode("utf-8-sig"),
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
        zoo.write(folder / f"{number}.png", str(number))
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
    assert choices(tmp_path, "kW,mW,MW,MW")[0][0] == 2
    with pytest.raises(InputError, match=r"row 2: .* texts or their columns' numbers"):
        choices(tmp_path, "1,2,3,1")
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
    with pytest.raises(MissingSplit, match="val"):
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
    # A cell with both looks like rows between two stray quotes.
    assume(not any(separator in cell and "\n" in cell for row in cells for cell in row))
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("question", "answer"), *cells])
    lines = "\n".join(json.dumps({"question": q, "answer": a}, ensure_ascii=False) for q, a in cells)
    for name, text in (("a.csv", table.getvalue()), ("a.jsonl", lines)):
        with reading_as(encoding):
            rows = read_questions(zoo.write(tmp_path_factory.getbasetemp() / name, text.encode(encoding)))
        assert [(row.question, row.answer) for row in rows] == [(q, normalize_value(a)) for q, a in cells]


@pytest.mark.parametrize(
    ("word", "encoding"), [("café", "cp1252"), ("насос", "cp1251"), ("質問", "shift_jis")]
)
def test_a_table_that_is_not_unicode_needs_its_encoding_named(tmp_path, vrzoo, word, encoding):
    path = zoo.write(tmp_path / "a.csv", f"question,answer\r\n\r\nWhich?,{word}\r\n".encode(encoding))
    message = vrzoo.refusal("inspect", path)
    assert all(part in message for part in ("a.csv: line 3", "CSV UTF-8", "--encoding windows-1252"))
    assert vrzoo.json("inspect", path, "--encoding", encoding)["first_answer"] == word
    assert "no encoding 'ansii'" in vrzoo.refusal("inspect", path, "--encoding", "ansii")


def test_python_names_an_encoding_too_and_it_spares_the_unicode_files(tmp_path):
    graph = {"nodes": {"café": {}, "b": {}}, "edges": []}
    zoo.write(tmp_path / "g.json", json.dumps(graph, ensure_ascii=False))
    table = zoo.write(
        tmp_path / "train.csv", "graph,question,answer\ng.json,Où est café?,café".encode("cp1252")
    )
    model = python_models.train(
        "soft-paths", data=tmp_path, out=tmp_path / "run", steps=40, encoding="cp1252"
    )
    assert python_models.evaluate(model, data=tmp_path, split="train", encoding="cp1252")["accuracy"] == 1
    assert [(text, found.answer) for text, found in model.predict_table(table, encoding="cp1252")] == [
        ("Où est café?", "café")
    ]
    with pytest.raises(InputError, match="line 2 is not UTF-8"):
        model.predict_table(table)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path, separator):
    rows = ["question,answer,note", 'One?,a,"as built', "Two?,b,", 'Three?,c,the pipe is 12"']
    path = zoo.write(tmp_path / "a.csv", "\n".join(rows).replace(",", separator))
    with pytest.raises(InputError, match="quotes in lines 2 and 4"):
        read_questions(path)


def test_a_tsv_may_have_quotes_as_text_or_around_cells(tmp_path):
    path = zoo.write(
        tmp_path / "a.tsv", 'question\tanswer\n"north" feeds what?\t12"\n"Two\nlines?"\t"a ""b"""'
    )
    assert [(row.question, row.answer) for row in read_questions(path)] == [
        ('"north" feeds what?', '12"'),
        ("Two\nlines?", 'a "b"'),
    ]


@pytest.mark.parametrize("second", ["answer", "Answer"])
def test_a_repeated_key_is_refused(tmp_path, second):
    path = zoo.write(tmp_path / "a.jsonl", f'{{"question": "Which?", "answer": 1, "{second}": 2}}')
    with pytest.raises(InputError, match=r"line 1.* twice"):
        read_questions(path)


def test_answers_whose_letter_case_matters_are_not_merged(folder):
    zoo.write(folder / "test.csv", "question,image,answer\nUnit?,p/0.png,mW\nUnit?,p/1.png,MW")
    with pytest.raises(InputError, match="'mW' and 'MW' differ only in letter case"):
        read_split(folder, "test", "image")


def test_a_file_is_found_however_its_accents_are_stored(tmp_path):
    stored = zoo.write(tmp_path / "de\u0301po\u0302t.png", "")
    (row,) = read_questions(zoo.write(tmp_path / "a.csv", "question,image\nWhat?,dépôt.png"))
    assert row.path.samefile(stored)


def test_copies_of_an_image_are_held_out_together(tmp_path):
    for number in range(40):
        zoo.write(tmp_path / f"{number}.png", str(number % 20))
    zoo.write(
        tmp_path / "train.csv",
        "\n".join(["question,answer,image", *(f"Is it?,no,{n}.png" for n in range(40))]),
    )
    train, val = (
        [row.path.read_text() for row in read_split(tmp_path, split, "image")] for split in ("train", "val")
    )
    assert len(val) == 4 and not set(train) & set(val)
