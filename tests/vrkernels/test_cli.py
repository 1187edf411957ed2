import json

import pytest
import torch

import vrkernels
from vrkernels.bench import cases, command, custom, memory
from vrkernels.cli import main

TINY = {
    "crn": lambda: cases.relation_case(2, 2, 4, 2, 8, 2, gated=True),
    "gcn": lambda: cases.gcn_case(2, 4, 8, 2, 2, masked=True),
    "binding": lambda: cases.attention_case(2, 3, 4, 8, masked=True),
    "path": lambda: cases.path_case(2, 3, 3, 8, E=2, masked=True),
}
# A user's shape for each operator, and the shape that one argument must then have.
OWN_SHAPES = {
    "conditional_relation": ("B=2 n=5 K=3 d=4 C=2 S=2 k=3 e=6 t=2 form=multiplicative", "weight", [2, 6, 20]),
    "lowrank_gcn": ("B=2 N=5 d=8 r=3 layers=2 tied=False dropout_p=0.5", "w1", [2, 8, 8]),
    "additive_attention": (
        "B=2 H=3 N=4 S=5 h=6 d=7 density=0.5 activation=leaky_relu dropout_p=0.25 return_weights=true",
        "value",
        [2, 3, 5, 7],
    ),
    "graph_attention": ("N=7 E=20 H=2 C=3 F=4 self_loops=false dropout_p=0.25", "edges", [20, 4]),
    "pair_scores": ("B=2 N=3 S=4 h=5 E=2 activation=relu", "edges", [2, 3, 4, 2]),
    "soft_path": ("B=2 N=5 T=3 h=4 E=3 norm=softmax,noisy_or", "edge_weight", [2, 4, 3]),
    "propagate": ("B=2 N=5 T=4 density=0.5 masked=yes", "logits", [2, 3, 5, 5]),
    "propagate_sparse": ("nodes=7 edges=20 T=3 norm=sigmoid", "logits", [2, 20]),
    "propagate_relations": ("B=2 N=9 facts=20 kinds=2 d=3 weighted=true reduce=max", "x", [2, 9, 3]),
    "word_walk": ("B=2 S=3 N=4 R=5", "edges", [2, 4, 4, 5]),
    "sample_subsets": ("n=6 sizes=2,4 t=3 batch=2", None, None),
    "subset_pool": ("B=2 n=6 d=3 S=2 t=3 k=4 reduce=max", "subsets", [1, 2, 3, 4]),
    "subset_gather": ("B=2 n=6 d=3 t=2 k=4", "subsets", [1, 2, 4]),
}


@pytest.fixture
def tiny_cases(monkeypatch):
    for name, build in TINY.items():
        monkeypatch.setitem(cases.CASES, f"tiny-{name}", build)


def own_shape(operator, shape):
    return ["bench", "--operator", operator, "--shape", *shape.split(), "--rounds", "1", "--device", "cpu"]


def refusal(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    return capsys.readouterr().err


def test_bench_prints_a_table_and_writes_json(tiny_cases, tmp_path, capsys):
    out = tmp_path / "new" / "bench.json"
    assert main(["bench", "--cases", "tiny-*", "--tuned", "--rounds", "1", "--json", str(out)]) == 0
    report = json.loads(out.read_text())
    printed = capsys.readouterr().out
    assert list(report["cases"]) == [f"tiny-{name}" for name in TINY]
    for name, row in report["cases"].items():
        assert name in printed
        times = {form: found["training"]["ms"] for form, found in row["forms"].items()}
        assert row["speedup"] == min(times["eager"], times["tuned"]) / times["ours"]
        assert row["forms"]["eager"]["peak_bytes"] > 0


def test_a_cpu_runs_the_largest_case_only_by_name():
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert cases.CASES.keys() - command._named_cases(None, cpu).keys() == {"kg-fb15k237", "gat-arxiv"}
    assert (
        command._named_cases(None, gpu).keys()
        == command._named_cases(["*"], cpu).keys()
        == cases.CASES.keys()
    )


def test_every_public_operator_has_its_own_shapes():
    public = {name for name in vrkernels.__all__ if callable(getattr(vrkernels, name))}
    public -= {"RelationGraph", "use_backend", "explain_backend"}
    assert public == custom.OPERATORS.keys() == OWN_SHAPES.keys()


@pytest.mark.parametrize("operator", OWN_SHAPES)
def test_bench_runs_an_operator_at_the_users_shape(operator, tmp_path, capsys):
    shape, argument, expected = OWN_SHAPES[operator]
    assert main([*own_shape(operator, shape), "--json", str(tmp_path / "out.json")]) == 0
    row = json.loads((tmp_path / "out.json").read_text())["cases"][operator]
    assert f"`auto` takes the {row['backend']} backend" in capsys.readouterr().out
    if argument:
        assert list(custom.operator_case(operator, row["settings"]).arguments[argument].shape) == expected


def test_bench_tells_a_forced_backend_from_autos(native, tmp_path):
    with vrkernels.use_backend("reference"):
        main([*own_shape("propagate", "B=2 N=4"), "--json", str(tmp_path / "out.json")])
    row = json.loads((tmp_path / "out.json").read_text())["cases"]["propagate"]
    assert (row["backend"], row["auto_backend"]) == ("reference", "cpu")


@pytest.mark.parametrize(
    ("operator", "spoil"),
    [
        ("soft_path", lambda out: out * 1.001),
        ("subset_pool", lambda out: out * torch.nan),
        ("sample_subsets", lambda out: out.flip(-1)),
    ],
)
def test_bench_fails_on_a_wrong_kernel(operator, spoil, monkeypatch, tmp_path, capsys):
    right = getattr(vrkernels, operator)
    monkeypatch.setattr(vrkernels, operator, lambda **arguments: spoil(right(**arguments)))
    assert main([*own_shape(operator, OWN_SHAPES[operator][0]), "--json", str(tmp_path / "out.json")]) == 1
    assert "WRONG" in capsys.readouterr().out
    report = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
    assert not report["cases"][operator]["correct"]


@pytest.mark.parametrize(
    ("operator", "shape", "message"),
    [
        ("gcn", "B=1", "one of conditional_relation, lowrank_gcn"),
        ("lowrank_gcn", "n=5", "no size or option 'n'; it has B, N, d, r, layers"),
        ("lowrank_gcn", "8", "NAME=VALUE"),
        ("lowrank_gcn", "B=1 B=2", "two values"),
        ("lowrank_gcn", "B=-1", "B must be a whole number"),
        ("lowrank_gcn", "B=0", "B must be from 1"),
        ("lowrank_gcn", "dropout_p=nan", "dropout_p must be a finite number"),
        ("lowrank_gcn", "masked=maybe", "masked must be one of true"),
        ("additive_attention", "activation=gelu", "tanh, relu, leaky_relu"),
        ("propagate", "density=2", "density must be from 0 to 1"),
        ("subset_pool", "n=4 k=5", "k <= n"),
        ("additive_attention", "B=1 N=100000 S=100000 h=64", "does not fit in memory"),
        ("lowrank_gcn", "B=2000000000 N=2000000000", "does not fit in memory"),
    ],
)
def test_bench_refuses_a_wrong_shape(operator, shape, message, capsys):
    assert message in refusal(own_shape(operator, shape), capsys)


def test_bench_refuses_what_just_misses_the_free_memory(monkeypatch, capsys):
    pairs_in_float64 = 2 * 32 * 32 * 64 * 8
    monkeypatch.setattr(memory, "free_bytes", lambda device: 2 * pairs_in_float64)
    assert "does not fit" in refusal(own_shape("additive_attention", "B=2 N=32 S=32 h=64"), capsys)
    assert main(own_shape("additive_attention", "B=2 N=8 S=32 h=64")) == 0


def test_bench_explains_running_out_of_memory(monkeypatch, capsys):
    monkeypatch.setitem(cases.CASES, "huge", lambda: torch.empty(2**58))
    assert "huge ran out of memory" in refusal(["bench", "--cases", "huge"], capsys)


@pytest.mark.parametrize(
    "flags",
    [["--cases", "nothing"], ["--device", "cuda:99"], ["--rounds", "0"], ["--shape", "B=1"], ["--json", "."]],
    ids=str,
)
def test_bench_refuses_bad_options(flags, capsys):
    assert flags[0].lstrip("-") in refusal(["bench", *flags], capsys)


def test_info_lists_every_backend(capsys):
    assert main(["info"]) == 0
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line}
    assert {"reference", "cpu", "triton", "cuda"} <= listed
