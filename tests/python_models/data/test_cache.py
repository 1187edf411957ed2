import gzip
import json
import os
import pickle

import diskcache
import numpy as np
import pytest

from python_models.data.graph import clevr, datasets
from python_models.data.image import datasets as images
from python_models.data.io import cache
from tests.support import zoo


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VRKERNELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_LEAST_BYTES", 0)
    return zoo.clevr(tmp_path / "data")


def test_a_second_start_parses_nothing(folder, monkeypatch):
    graphs, pictures = datasets.load(folder, "train"), images.load(folder, "train")
    monkeypatch.delattr(clevr, "read_json")
    again = datasets.load(folder, "train")
    assert (again.words, again.answer.tolist()) == (graphs.words, graphs.answer.tolist())
    np.testing.assert_array_equal(again.texts.items, graphs.texts.items)
    again = images.load(folder, "train")
    assert again.questions == pictures.questions
    np.testing.assert_array_equal(again.regions("0").features, pictures.regions("0").features)


def test_other_settings_and_changed_files_are_read_anew(folder):
    assert len(datasets.load(folder, "train", fraction=0.5)) < len(datasets.load(folder, "train")) == 96
    path = folder / "CLEVR_train_questions.json"
    zoo.write(path, {"questions": json.loads(path.read_text())["questions"][:5]})
    assert len(datasets.load(folder, "train")) == 5


class Intruder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_damaged_or_foreign_entry_is_replaced_and_runs_nothing(folder, tmp_path):
    datasets.load(folder, "train")
    intruder = Intruder(tmp_path / "ran")
    with diskcache.Cache(tmp_path / "cache" / "parsed") as store:
        (key,) = store
        for content in (store[key][:100], gzip.compress(pickle.dumps({"value": intruder})), intruder):
            store[key] = content
            assert len(datasets.load(folder, "train")) == 96
    assert not (tmp_path / "ran").exists()


def test_a_damaged_index_costs_only_time(folder, tmp_path):
    datasets.load(folder, "train")
    (tmp_path / "cache" / "parsed" / "cache.db").write_text("not a database" * 100)
    assert len(datasets.load(folder, "train")) == 96


def test_a_cache_that_cannot_be_written_is_skipped(folder, tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert len(datasets.load(folder, "train")) == 96


def test_an_entry_with_changed_bytes_is_replaced(folder, tmp_path):
    expected = images.load(folder, "train").questions
    with diskcache.Cache(tmp_path / "cache" / "parsed") as store:
        assert any(b"yes" in store[key] for key in store)
        for key in list(store):
            store[key] = store[key].replace(b"yes", b"yet")
    assert images.load(folder, "train").questions == expected


def test_a_files_checksum_is_remembered_until_it_changes(folder, monkeypatch):
    path = zoo.write(folder / "a.png", "one")
    before = cache.file_digests(folder, [path])
    with monkeypatch.context() as patch:
        patch.delattr(cache, "_file_digest")
        assert cache.file_digests(folder, [path]) == before
    assert cache.file_digests(folder, [zoo.write(path, "another")]) != before
