"""Published datasets, in the layouts of their downloads, are read whole and after they are cut."""

import gzip
import json
from collections import Counter

import pytest

from benchmarks import datasets as cuts
from python_models.core.errors import InputError
from python_models.data.graph import datasets
from python_models.data.knowledge import questions as knowledge
from tests.support import zoo

THING = {"color": "red", "material": "metal", "shape": "cube", "size": "large", "pixel_coords": [9, 9, 9]}


def written(files, folder):
    for name, content in files.items():
        zoo.write(folder / name, content)
    return folder


def texts(folder, split):
    return [one.text for _, asked in datasets.read_examples(folder, split) for one in asked]


def question(scene, text, answer="yes"):
    return {"image_index": scene, "question": text, "answer": answer, "program": [{"function": "exist"}]}


def published_clevr(folder, scenes=6):
    for split in ("train", "val"):
        records = [{"image_index": index, "objects": [THING]} for index in range(scenes)]
        asked = [question(index, f"{split} {index} {k}?") for index in range(scenes) for k in "ab"]
        zoo.write(folder / f"scenes/CLEVR_{split}_scenes.json", {"info": {}, "scenes": records})
        zoo.write(folder / f"questions/CLEVR_{split}_questions.json", {"info": {}, "questions": asked})
    zoo.write(folder / "questions/CLEVR_test_questions.json", {"questions": []})
    return folder


def test_clevrs_validation_scenes_follow_the_genuine_ones(tmp_path):
    published = published_clevr(tmp_path / "CLEVR_v1.0")
    assert len(texts(published, "train")) == 12
    cut = written(cuts.clevr(published, train=2, val=1, genuine=2), tmp_path / "clevr")
    assert texts(cut, "train") == ["train 0 a?", "train 0 b?", "train 1 a?", "train 1 b?"]
    assert texts(cut, "val") == ["val 2 a?", "val 2 b?"]
    assert texts(written(cuts.genuine(published, 1), tmp_path / "genuine"), "val") == ["val 0 a?", "val 0 b?"]
    with pytest.raises(InputError, match="lacks some of the scenes 2 to 6"):
        cuts.clevr(published, train=2, val=5, genuine=2)


def test_closure_takes_only_validation_questions_and_their_scenes(tmp_path):
    clevr = published_clevr(tmp_path / "CLEVR_v1.0")
    for kind in cuts.CLOSURE_KINDS:
        for part in ("val", "test", "baseline"):
            asked = [question(scene, f"{kind} {part} {scene}", answer=True) for scene in (4, 1, 9)]
            zoo.write(tmp_path / f"closure/{kind}_{part}.json", {"info": {}, "questions": asked})
    cut = written(cuts.closure(tmp_path / "closure", clevr, each=2), tmp_path / "cut")
    assert texts(cut, "val") == [f"{kind} val {scene}" for scene in (1, 4) for kind in cuts.CLOSURE_KINDS]
    with pytest.raises(InputError, match="lacks some of the validation scenes"):
        cuts.closure(tmp_path / "closure", clevr, each=3)


def test_cog_gets_as_many_examples_of_each_task(tmp_path):
    def examples(*tasks):
        records = [zoo.COG_SCENE | {"family": t, "question": t, "answers": ["invalid", "red"]} for t in tasks]
        return gzip.compress("\n".join(map(json.dumps, records)).encode())

    published = tmp_path / "data_4_3_1"
    zoo.write(published / "train_4_3_1/cog_0.json.gz", examples("Go", "Go", "Go", "Exist"))
    zoo.write(published / "train_4_3_1/cog_1.json.gz", examples("Go", "Exist", "Exist"))
    for task in ("Go", "Exist"):
        zoo.write(published / f"val_4_3_1/cog_{task}.json.gz", examples(task, task, task))
    assert len(texts(published, "train")) == 7
    cut = written(cuts.cog(published, train=2, val=1, tasks=2), tmp_path / "cog")
    assert Counter(texts(cut, "train")) == {"Go": 2, "Exist": 2}
    assert Counter(texts(cut, "val")) == {"Go": 1, "Exist": 1}
    with pytest.raises(InputError, match="4 examples of each of 2 tasks"):
        cuts.cog(published, train=4, val=1, tasks=2)


def published_metaqa(folder, count):
    zoo.write(folder / "kb.txt", "Film|directed_by|Ann\n")
    zoo.write(folder / "kb_entity_dict.txt", "0\tFilm\n")
    for hops in (1, 2, 3):
        for split in ("train", "dev", "test"):
            zoo.write(folder / f"{hops}-hop/qa_{split}_qtype.txt", "movie_to_director\n" * count)
            for wording in ("vanilla", "ntm"):
                lines = [f"{wording} {split} {hops} {number} [Film]\tAnn\n" for number in range(count)]
                zoo.write(folder / f"{hops}-hop/{wording}/qa_{split}.txt", "".join(lines))
    return folder


def test_metaqas_dev_sets_are_divided_and_its_test_sets_stay(tmp_path):
    def read(folder, split):
        return sorted(one.text for one in knowledge.load(folder, split).questions)

    published = published_metaqa(tmp_path / "MetaQA", 5)
    cut = written(cuts.metaqa(published, held_out=2), tmp_path / "cut")
    assert len(read(cut, "val")) == 6
    assert sorted(read(cut, "train") + read(cut, "val")) == read(published, "val")
    assert read(cut, "test") == read(published, "test") and len(read(cut, "test")) == 15


def test_the_command_writes_a_new_folder_and_replaces_none(tmp_path):
    arguments = ["genuine", str(published_clevr(tmp_path / "CLEVR_v1.0", 201)), str(tmp_path / "out")]
    cuts.main(arguments)
    assert len(texts(tmp_path / "out", "val")) == 400
    with pytest.raises(SystemExit, match="exists already"):
        cuts.main(arguments)
    with pytest.raises(SystemExit, match=r"has no kb\.txt"):
        cuts.main(["metaqa", str(tmp_path / "out"), str(tmp_path / "other")])
    assert not (tmp_path / "other").exists()
