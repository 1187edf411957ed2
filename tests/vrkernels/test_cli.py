import json

import pytest
import torch

import vrkernels
from vrkernels.bench import cases, forms
from vrkernels.bench.accuracy import error_shares, results
from vrkernels.cli import main

TINY = {
    "crn": lambda: cases.relation_case(2, 2, 4, 2, 8, 2, gated=True),
    "gcn": lambda: cases.gcn_case(2, 4, 8, 2, 2, masked=True),
    "binding": lambda: cases.attention_case(2, 3, 4, 8, masked=True),
    "path": lambda: cases.path_case(2, 3, 3, 8, E=2, masked=True),
}


@pytest.fixture
def tiny_cases(monkeypatch):
    for name, build in TINY.items():
        monkeypatch.setitem(cases.CASES, f"tiny-{name}", build)


def test_bench_prints_a_table_and_writes_json(tiny_cases, tmp_path, capsys):
    out = tmp_path / "new" / "bench.json"
    assert main(["bench", "--cases", "tiny-*", "--tuned", "--rounds", "1", "--json", str(out)]) == 0
    report, printed = json.loads(out.read_text()), capsys.readouterr().out
    assert list(report["cases"]) == [f"tiny-{name}" for name in TINY]
    for name, row in report["cases"].items():
        assert name in printed
        times = {form: found["training"]["ms"] for form, found in row["forms"].items()}
        assert row["speedup"] == min(times["eager"], times["tuned"]) / times["ours"]
        assert row["forms"]["eager"]["peak_bytes"] > 0


def test_bench_fails_on_a_wrong_kernel(tiny_cases, monkeypatch, capsys):
    right = vrkernels.soft_path
    monkeypatch.setattr(vrkernels, "soft_path", lambda **arguments: right(**arguments) * 1.001)
    assert main(["bench", "--cases", "tiny-path"]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize("name", TINY)
def test_the_tuned_baseline_computes_the_same(name):
    case = TINY[name]()
    plain = forms.eager(case.operator)
    truth = results(plain, case.to(dtype=torch.float64))
    shares = error_shares(results(forms.tuned(case.operator), case), results(plain, case), truth)
    assert max(shares.values()) <= 1


@pytest.mark.parametrize(
    "flags", [["--cases", "nothing"], ["--device", "cuda:99"], ["--rounds", "0"]], ids=str
)
def test_bench_refuses_bad_options(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *flags])
    assert flags[0].lstrip("-") in capsys.readouterr().err


def test_info_lists_every_backend(capsys):
    assert main(["info"]) == 0
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line}
    assert {"reference", "cpu", "triton", "cuda"} <= listed
