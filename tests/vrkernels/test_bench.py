"""The benchmark's own measures. Nothing here asserts a time."""

import json
import math
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

import vrkernels
from benchmarks import tables
from vrkernels.bench import cases, custom, forms, measure, memory, runner
from vrkernels.bench.accuracy import error_shares, results
from vrkernels.bench.report import FORMAT_VERSION, read_report, write_report
from vrkernels.bench.roofline import Roofline

CPU = torch.device("cpu")
INF = math.inf
NAN = math.nan


@pytest.mark.parametrize(
    "build",
    [
        lambda: cases.relation_case(2, 2, 4, 2, 8, 2, gated=True),
        lambda: cases.gcn_case(2, 4, 8, 2, 2, masked=True),
        lambda: cases.attention_case(2, 3, 4, 8, masked=True),
        lambda: cases.attention_case(
            2, 3, 4, 8, H=2, density=0.5, activation="leaky_relu", negative_slope=0.3
        ),
        lambda: cases.path_case(2, 3, 3, 8, E=2, masked=True, activation="relu"),
        lambda: cases.relations_case(3, 9, 20, 2),
        lambda: cases.relations_case(3, 9, 20, 2, d=5),
        lambda: cases.relations_case(3, 9, 20, 2, d=5, weighted=True, reduce="max"),
    ],
)
def test_the_tuned_baseline_computes_the_same(build):
    case = build()
    plain = forms.eager(case.operator)
    truth = results(plain, case.to(dtype=torch.float64))
    shares = error_shares(results(forms.tuned(case.operator), case), results(plain, case), truth)
    assert max(shares.values()) <= 1


@pytest.mark.parametrize(
    ("found", "plain", "exact", "is_right"),
    [
        ([1000, 1], [1000, 1], [1000, 1], True),
        ([-5, 1], [1000, 1], [1000, 1], False),
        ([1000, 1], [INF, NAN], [1000, 1], True),
        ([-5, 1], [INF, 1], [1000, 1], False),
        ([1000, 50], [INF, 1], [1000, 1], False),
        ([NAN, 1], [NAN, 1], [1000, 1], False),
        ([INF, 1], [INF, 1], [1000, 1], False),
        ([1000, 50], [INF, 11], [1000, 1], True),  # PyTorch's other errors still count
        ([INF, 1], [INF, 1], [1e5, 1], True),  # beyond float16
        ([-INF, 1], [INF, 1], [1e5, 1], False),
        ([INF, 50], [INF, 1], [1e30, 1], False),
        ([NAN, 1], [NAN, 1], [NAN, 1], True),
        ([NAN, 50], [NAN, 1], [NAN, 1], False),
    ],
)
def test_the_accuracy_rule(found, plain, exact, is_right):
    ours, theirs = ({"out": torch.tensor(values, dtype=torch.float16)} for values in (found, plain))
    share = error_shares(ours, theirs, {"out": torch.tensor(exact, dtype=torch.float64)})["out"]
    assert (share <= 1) == is_right and not math.isnan(share)


def test_peak_memory_counts_native_scratch(native):
    """Beside its result, the kernel lists a sample's keys in 8 bytes each."""
    keys = 10_000
    inputs = torch.ones(1, 1, 1), torch.ones(1, keys, 1), torch.ones(1), torch.ones(1, keys, 1)
    step = partial(vrkernels.additive_attention, *inputs)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    tensors = sum(max(event.nbytes(), 0) for event in profile.kineto_results.events())
    assert measure.peak_bytes(step, CPU) >= tensors + 8 * keys
    assert measure.peak_bytes(lambda: torch.empty(100), CPU) == 400


@pytest.mark.parametrize(
    ("operator", "shape"),
    [
        ("soft_path", {"B": 2, "N": 24, "h": 32}),
        ("conditional_relation", {"B": 2, "n": 6, "d": 64}),
        ("lowrank_gcn", {"B": 2, "d": 32, "layers": 2, "dropout_p": 0.5}),
        ("propagate_relations", {"B": 2, "N": 50, "facts": 500, "d": 16}),
    ],
)
def test_the_memory_that_a_case_needs_is_known_beforehand(operator, shape):
    build = partial(custom.operator_case, operator, shape)
    runner.check(build())  # a thread's first product allocates buffers, which it keeps
    taken = measure.peak_bytes(lambda: runner.check(build()), CPU)
    assert taken <= memory.needed_bytes(build, torch.float32) <= 2 * taken


def test_the_roofline_is_never_exceeded():
    case = cases.Case("lowrank_gcn", {}, flops=2e9)
    assert Roofline(100).share(case, ms=40) == 0.5
    assert Roofline(100).share(case, ms=19) is None
    assert Roofline(None).share(case, ms=40) is None


def test_work_leaves_out_what_a_kernel_may_skip():
    case = cases.attention_case(2, 8, 8, 4, H=3, density=0.25)
    assert case.hidden_units == 3 * 4 * case.arguments["mask"].sum()
    assert cases.relation_case(1, 1, 3, 1, 4, t=50).flops == cases.relation_case(1, 1, 3, 1, 4, t=3).flops


def test_a_gpus_roofline_is_its_specification(monkeypatch):
    """An A100 is sold as 312 TFLOP/s in 16 bits, 19.5 in float32, and 1,555 GB/s."""
    clocks = {"clock_rate": 1_410_000, "memory_clock_rate": 1_215_000, "memory_bus_width": 5120}
    chip = SimpleNamespace(major=8, minor=0, multi_processor_count=108, L2_cache_size=40 * 2**20, **clocks)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: chip)
    narrow, wide = (
        Roofline.measure(torch.device("cuda"), dtype) for dtype in (torch.bfloat16, torch.float32)
    )
    found = narrow.gflops, wide.gflops, wide.gigabytes_per_second
    assert found == pytest.approx((312_000, 19_500, 1555), rel=0.002)


def test_a_report_is_always_valid_json(tmp_path):
    write_report(tmp_path / "out.json", {"rows": {"a": {"ms": NAN, "all": [INF, 1.5]}}})
    expected = {"format_version": FORMAT_VERSION, "rows": {"a": {"ms": None, "all": [None, 1.5]}}}
    assert json.loads((tmp_path / "out.json").read_text()) == read_report(tmp_path / "out.json") == expected
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]


def test_an_interrupted_write_keeps_the_earlier_report_and_leaves_nothing_else(tmp_path):
    write_report(tmp_path / "out.json", {"rounds": 1})
    with patch.object(Path, "replace", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        write_report(tmp_path / "out.json", {"rounds": 2})
    assert [read_report(path)["rounds"] for path in tmp_path.iterdir()] == [1]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link.json").symlink_to(tmp_path / "out.json")
    write_report(tmp_path / "link.json", {"rounds": 1})
    with (
        patch.object(Path, "replace", side_effect=OSError("disk full")),
        pytest.raises(OSError, match="full"),
    ):
        write_report(tmp_path / "link.json", {"rounds": 2})
    assert (tmp_path / "link.json").is_symlink()
    assert read_report(tmp_path / "out.json")["rounds"] == 1


@pytest.mark.parametrize("key", ["cases", "rows"])
def test_version_1_is_read_without_calling_pytorchs_rate_a_roofline(key, tmp_path):
    form = {"training": {"ms": 2.0}, "peak_bytes": 10**6}
    row = {"correct": True, "forms": {"ours": form, "eager": form}, "speedup": 1.0, "roofline_share": 1.3}
    (tmp_path / "old.json").write_text(json.dumps({"format_version": 1, key: {"crn": row}}))
    rows = read_report(tmp_path / "old.json")[key]
    assert rows["crn"] == row | {"roofline_share": None, "share_of_pytorch_rate": 1.3}
    table = tables.markdown("operators", rows)
    assert "130%" in table and "roofline" not in table


@pytest.mark.parametrize("text", ['{"format_version": 99}', "[]", '{"format_ver'])
def test_an_unknown_report_is_refused(text, tmp_path):
    (tmp_path / "odd.json").write_text(text)
    with pytest.raises(ValueError, match=r"odd\.json"):
        read_report(tmp_path / "odd.json")
