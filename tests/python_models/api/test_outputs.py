"""What the commands write and print loses nothing, and a small file cannot fill the memory."""

import errno
import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import python_models
from python_models import InputError
from python_models.core.errors import printable
from python_models.core.files import write_atomically
from python_models.data.inspection import inspect
from python_models.data.io import gzipped
from python_models.data.io.text import read_text
from tests.support import zoo

QUESTION = "Which node is the pump?"


def plant(pump):
    return {"nodes": {pump: {"role": "pump"}, "t": {"role": "tank"}}, "edges": [[pump, "feeds", "t"]]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    zoo.write(folder / "g.json", plant("p"))
    zoo.write(
        folder / "train.csv", f"graph,question,answer\ng.json,{QUESTION},p\ng.json,Which node is the tank?,t"
    )
    python_models.train("soft-paths", data=folder, out=folder / "run", steps=60)
    return folder / "run"


def test_a_link_is_written_through_and_a_files_mode_stays(tmp_path):
    real = zoo.write(tmp_path / "real", "older")
    real.chmod(0o600)
    (tmp_path / "link").symlink_to(real)
    write_atomically(tmp_path / "link", b"newer")
    assert (tmp_path / "link").is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"newer", 0o600)


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as reader:
        received = reader.submit((tmp_path / "pipe").read_bytes)
        write_atomically(tmp_path / "pipe", b"answers")
    assert received.result() == b"answers" and (tmp_path / "pipe").is_fifo()


def test_a_full_disk_leaves_the_older_picture(tmp_path, run, vrzoo, monkeypatch):
    scene, picture = zoo.write(tmp_path / "g.json", plant("p")), zoo.write(tmp_path / "a.png", "older")

    def refuse(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", refuse)
    assert "No space" in vrzoo.refusal(
        "explain", run, "--scene", scene, "--question", QUESTION, "--out", picture
    )
    assert picture.read_text() == "older" and set(tmp_path.iterdir()) == {scene, picture}


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_name_stays_in_its_cell_and_leaves_a_sound_svg(tmp_path, run, vrzoo):
    scene = zoo.write(tmp_path / "g.json", plant("a\nb\tc\x1b[2J\x01"))
    table = zoo.write(tmp_path / "a.csv", f"question\n{QUESTION}")
    out = vrzoo("predict", run, "--scene", scene, "--questions", table)
    assert out.startswith(f"{QUESTION}\t" + r"a\nb\tc\x1b[2J\x01 (") and out.count("\n") == 1
    vrzoo("explain", run, "--scene", scene, "--question", QUESTION, "--out", tmp_path / "a.svg")
    ElementTree.parse(tmp_path / "a.svg")
    assert "\x1b" not in vrzoo.refusal("predict", run, "--scene", "\x1b[2J.json", "--question", QUESTION)


@settings(derandomize=True, max_examples=50)
@given(st.text(st.characters(max_codepoint=0x2100) | st.sampled_from("\udc80\uffff")))
def test_printable_text_is_one_line_that_xml_can_hold(text):
    element = ElementTree.Element("text")
    element.text = printable(text)
    assert len(f"{element.text}.".splitlines()) == 1
    assert (ElementTree.fromstring(ElementTree.tostring(element)).text or "") == element.text


def test_printable_leaves_other_scripts_alone():
    assert printable(text := "ปู पिता می\u200cروم C:\\new") == text


def test_a_gzip_that_unpacks_too_far_is_refused_by_name(tmp_path, monkeypatch):
    path = zoo.write(tmp_path / "huge.json.gz", gzip.compress(b" " * 2**22) * 2000)
    with pytest.raises(InputError, match=r"huge\.json\.gz: it unpacks past the limit of 100 times"):
        read_text(path)
    monkeypatch.setattr(gzipped, "MOST_UNPACKED_BYTES", 99)
    with pytest.raises(InputError, match="unpacks past the limit"):
        read_text(zoo.write(path, gzip.compress(b"a" * 100)))


@pytest.mark.filterwarnings("ignore::python_models.InputWarning")
def test_an_array_whose_axes_could_be_either_way_round_is_refused(tmp_path):
    path = Path(tmp_path, "1.npy")
    for shape in [(36, 1024), (2048, 36)]:
        np.save(path, zoo.noise(*shape))
        assert inspect(path)["count"] == 36
    for shape in [(1024, 36), (64, 64)]:
        np.save(path, zoo.noise(*shape))
        with pytest.raises(InputError, match="either axis"):
            inspect(path)


def test_a_feature_file_that_is_open_elsewhere_in_the_program_is_read(tmp_path):
    path = zoo.write_hdf5(tmp_path / "a_appearance_feat.h5", ids=[0], resnet_features=zoo.noise(1, 2, 4, 8))
    with h5py.File(path):
        assert inspect(path)["count"] == 1
