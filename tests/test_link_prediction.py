"""`examples/link_prediction.py` reads what people save, ranks rightly, and learns."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/link_prediction.py")))
FACTS = [["Amélie", "set in", "Paris, France"], ["007", "is", "NA"]]
PLAIN = "Amélie\tset in\tParis, France\n007\tis\tNA\n"
CPU = torch.device("cpu")


def folder_of(path, **splits):
    path.mkdir(exist_ok=True)
    for split, facts in splits.items():
        (path / f"{split}.txt").write_text("".join(f"{fact}\n" for fact in facts))
    return path


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("é", "e\u0301").replace(" ", "\xa0").encode(),
        f"# films\n\nHead\tRelation\tTail\n{PLAIN}\t\t\n".encode(),
        PLAIN.replace("\n", "\t\t\n").replace("\t", " ; ").encode(),
        'Amélie,set in,"Paris, France"\n007,is,NA'.encode(),
        "head|tail|relation\nAmélie|Paris, France|set in\n007|NA|is".encode(),
        'Amélie  "set in" "Paris, France"\n007 is   NA '.encode(),
    ],
    ids=range(9),
)
def test_triples_are_read_however_they_were_saved(tmp_path, data):
    (tmp_path / "train.txt").write_bytes(data)
    assert example.read_triples(tmp_path / "train.txt") == FACTS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{PLAIN}a\tb\n".encode(), "line 3"),
        (f"{PLAIN}a\t\tc\n".encode(), "line 3"),
        (PLAIN.encode("cp1252"), "not UTF-8"),
        (b"head,relation,tail\n", "no triple"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, data, message):
    (tmp_path / "train.txt").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        example.read_triples(tmp_path / "train.txt")


def test_a_folder_of_datasets_names_them(tmp_path):
    folder_of(tmp_path / "v1", train=["a r b"])
    with pytest.raises(ValueError, match=r"no train\.txt; try .*v1"):
        example.KnowledgeGraph(tmp_path, CPU)


def test_ranks_are_filtered_and_ties_count_against(tmp_path):
    """`a r ?` has the answers b, c and d, so d ties with a alone. In `? r d`, a ties with all four."""
    data = example.KnowledgeGraph(folder_of(tmp_path, train=["a r b"], valid=["a r c"], test=["a r d"]), CPU)
    found = example.evaluate(lambda _, heads, __: torch.zeros(len(heads), 4), data, "test", 2)
    assert found == f"MRR {(1 / 2 + 1 / 4) / 2:.3f}  Hits@10 1.000"


def test_a_hidden_fact_leaves_the_graph_with_its_inverse_and_its_repeats(tmp_path):
    folder = folder_of(tmp_path, train=["a r b", "b r c", "a r b"], valid=["a r c"], test=["a r c"])
    graph = example.KnowledgeGraph(folder, CPU).graph(hidden=torch.tensor([2]))
    assert graph.edges.T.tolist() == [[1, 2, 0], [2, 1, 1]]


@pytest.mark.slow
def test_it_learns_a_rule_and_applies_it_to_other_entities(tmp_path, monkeypatch, capsys):
    def ring(name, size):
        steps = [f"{name}{i} next {name}{(i + 1) % size}" for i in range(size)]
        leaps = [f"{name}{i} after_next {name}{(i + 2) % size}" for i in range(size)]
        return str(folder_of(tmp_path / name, train=steps + leaps[::3], valid=leaps[1::3], test=leaps[2::3]))

    options = ["--steps", "100", "--layers", "2", "--dim", "16", "--compare"]
    monkeypatch.setattr(sys, "argv", ["", ring("a", 60), "--test-folder", ring("b", 45), *options])
    example.main()
    printed = capsys.readouterr().out
    found = dict(re.findall(r"(\w+) +MRR ([\d.]+)", printed))
    assert found.keys() == {"valid", "test", "other"}
    assert min(map(float, found.values())) > 0.9
    assert re.search(r"reference +\d+ ms a step", printed)
