import h5py
import numpy as np
import pytest

from python_models.core.errors import InputError
from python_models.data.io.hdf5 import Hdf5
from python_models.features.store import FeatureStore
from tests.support import zoo


class Extractor:
    """A file's features are its one letter."""

    def __init__(self, stop_at=None):
        self.seen = ""
        self.stop_at = stop_at

    def __call__(self, path):
        self.seen += path.read_text()
        if path.read_text() == self.stop_at:
            raise KeyboardInterrupt
        return {
            "x": np.full(9, ord(path.read_text()), np.float32)
            if path.read_text() != "!"
            else np.array([np.nan])
        }


@pytest.fixture
def store(tmp_path):
    return FeatureStore({"x": tmp_path / "out" / "x.h5"}, {"backbone": "one"})


@pytest.fixture
def media(tmp_path):
    return {name: zoo.write(tmp_path / name, name) for name in "abc"}


def held(store):
    file = Hdf5(store.paths[0])
    return [(name, chr(int(row[0]))) for name, row in zip(file.texts("names"), file.read("x"), strict=True)]


def test_an_interrupted_extraction_resumes(store, media):
    with pytest.raises(KeyboardInterrupt):
        store.fill(media, Extractor(stop_at="c"))
    part = next(path for path in store.parts.iterdir() if np.load(path)["x"][0] == ord("b"))
    part.write_bytes(part.read_bytes().replace(np.float32(ord("b")).tobytes(), bytes(4)))
    assert store.fill(media, extract := Extractor()) == {}
    assert extract.seen == "bc"
    assert held(store) == [("a", "a"), ("b", "b"), ("c", "c")]
    assert not store.parts.exists()


def test_only_what_is_new_or_edited_is_extracted_and_rows_stay(store, media, tmp_path):
    store.fill(media, Extractor())
    media["b"].write_text("z")
    store.fill({"caf\udce9": zoo.write(tmp_path / "0", "0")} | media, extract := Extractor())
    assert extract.seen == "0z"
    assert held(store) == [("a", "a"), ("b", "z"), ("c", "c"), ("caf\udce9", "0")]


def test_no_single_file_ends_an_extraction(store, media, tmp_path):
    store.fill({"a": media["a"]}, Extractor())
    others = {"a": zoo.write(tmp_path / "other" / "a", "o"), "gone": tmp_path / "gone"}
    problems = store.fill(media | others | {"nan": zoo.write(tmp_path / "nan", "!")}, Extractor())
    assert "name is taken by ../a" in problems["a"]
    assert "cannot be opened" in problems["gone"]
    assert "not finite" in problems["nan"]
    assert held(store) == [("a", "a"), ("b", "b"), ("c", "c")]


def test_another_recipe_is_refused(store, media):
    store.fill(media, Extractor())
    with pytest.raises(InputError, match="backbone is 'one', not 'two'"):
        FeatureStore(store.files, {"backbone": "two"}).fill(media, Extractor())


def test_a_file_without_checksums_is_extended(store, media):
    store.folder.mkdir()
    with h5py.File(store.paths[0], "w") as file:
        file.update(names=[b"b"], ids=[0], x=np.full((1, 9), ord("B"), np.float32))
        file.attrs.update(format_version=1, recipe='{"backbone": "one"}')
    store.fill(media, Extractor())
    assert held(store) == [("b", "B"), ("a", "a"), ("c", "c")]


def test_changed_bytes_are_noticed_or_change_nothing(store, media, tmp_path):
    store.fill(media, Extractor())
    whole = store.paths[0].read_bytes()
    expected = held(store)
    refused = 0
    first_number = whole.index(np.float32(ord("a")).tobytes())
    for place in [first_number + 2, *range(0, len(whole), len(whole) // 60)]:
        damaged = whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :]
        try:
            assert held(FeatureStore({"x": zoo.write(tmp_path / f"{place}.h5", damaged)}, {})) == expected
        except InputError as error:
            assert f"{place}.h5" in str(error)
            refused += 1
    assert refused
