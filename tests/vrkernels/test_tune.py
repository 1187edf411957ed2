"""`vrkernels tune` and its profile, for real on the CPU backend. Nothing here asserts a time."""

import json
import math
import os
import time
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vrkernels
from tests.support import cases
from vrkernels import cli, info, profiles, rules
from vrkernels.backends import choose_backend, recorded_choices
from vrkernels.bench.custom import operator_case
from vrkernels.ops.propagate import cpu as propagate_kernels
from vrkernels.tune import session, shapes

CPU = torch.device("cpu")
SMALL = shapes.Grid("B", [4, 1], "N", [3, 24], {})


@pytest.fixture(autouse=True)
def _own_cache(native, tmp_path, monkeypatch):
    monkeypatch.setenv("VRKERNELS_CACHE", str(tmp_path))
    monkeypatch.setitem(shapes.GRIDS, "propagate", SMALL)
    profiles.load.cache_clear()
    with vrkernels.use_backend("auto"):
        yield
    profiles.load.cache_clear()


def tune(*flags):
    return cli.main(["tune", "--device", "cpu", "--operators", "propagate", *flags])


def taken(B, N):
    with recorded_choices() as choices:
        vrkernels.propagate(**cases.walk(B, N, cases.NORMS).arguments)
    return choices[0].backend


def stored():
    return json.loads(profiles.path_of(CPU).read_text())


def timing(items, width, backend):
    return profiles.Timing(shape="", items=items, width=width, ms={}, problems={}, backend=backend)


def test_auto_takes_whichever_was_faster_at_the_nearest_shape(capsys, monkeypatch):
    real = propagate_kernels.forward
    clock = time.perf_counter
    lost = [0.0]  # seconds added to the clock

    def slow_on_large_graphs(inputs, *results):
        lost[0] += 10 if inputs.start.shape[1] > 8 else -10
        real(inputs, *results)

    monkeypatch.setattr(time, "perf_counter", lambda: clock() + lost[0])
    monkeypatch.setattr(propagate_kernels, "forward", slow_on_large_graphs)
    assert taken(4, 24) == "cpu"
    assert tune() == 0
    assert [taken(4, 3), taken(9, 5), taken(4, 24), taken(1, 90)] == ["cpu", "cpu", "reference", "reference"]
    assert choose_backend("propagate", CPU, torch.bfloat16, 12, 24) == "cpu"  # which was not measured

    report = profiles.path_of(CPU).with_suffix(".txt").read_text()
    assert report in capsys.readouterr().out
    assert torch.__version__ in report
    assert report.count("auto takes reference") == report.count("auto takes cpu") == 2
    assert stored()["format_version"] == 1
    if not torch.cuda.is_available():
        assert f"in use: {profiles.path_of(CPU)}" in info.report()
        assert "tuned at B=4 N=24: reference" in info.report()


def test_a_kernel_that_is_wrong_on_one_shape_is_chosen_for_none(capsys, monkeypatch):
    real = propagate_kernels.forward

    def wrong_on_one_graph(inputs, out, path):
        real(inputs, out, path)
        out += inputs.start.shape == (1, 24)

    monkeypatch.setattr(propagate_kernels, "forward", wrong_on_one_graph)
    assert tune() == 1
    assert "cpu is WRONG: output 0" in capsys.readouterr().out
    assert {taken(4, 3), taken(1, 24)} == {"reference"}


def test_a_kernel_that_fails_is_not_chosen(capsys):
    with patch.object(propagate_kernels, "backward", side_effect=RuntimeError("no kernel image")):
        assert tune() == 0
    assert "no kernel image" in capsys.readouterr().out
    assert taken(4, 3) == "reference"


def test_a_later_run_adds_to_the_profile_and_says_what_it_had_no_time_for(capsys):
    tune()
    tune("--operators", "sample_subsets")
    assert stored()["timings"].keys() == {"propagate", "sample_subsets"}
    before = stored()
    tune("--minutes", "1e-9")
    assert "propagate float32 B=4 N=3: out of time" in capsys.readouterr().out
    assert stored() == before


@pytest.mark.parametrize("operator", shapes.GRIDS)
def test_every_shape_can_be_built(operator):
    with torch.device("meta"):
        for settings in shapes.shapes_of(operator, on_gpu=True):
            assert operator_case(operator, settings).operator == operator


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1]", "damaged"),
        (lambda text: text.replace('"width": 3', '"width": 4'), "damaged"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "format is 2"),
    ],
)
def test_a_damaged_profile_is_ignored_with_one_warning(change, cause):
    path = profiles.save(profiles.Profile({"propagate": {"float32": [timing(9, 3, "reference")]}}, {}), CPU)
    assert taken(2, 3) == "reference"
    path.write_text(change(path.read_text()))
    profiles.load.cache_clear()
    with pytest.warns(profiles.ProfileWarning, match=cause) as caught:
        assert taken(2, 3) == taken(2, 3) == "cpu"
    assert len(caught) == 1


def test_an_outdated_profile_is_ignored():
    with patch.object(torch, "__version__", "2.0.0"):
        profiles.save(profiles.Profile({"propagate": {"float32": [timing(9, 3, "reference")]}}, {}), CPU)
    with pytest.warns(profiles.ProfileWarning, match="outdated: torch was 2.0.0"):
        assert taken(2, 3) == "cpu"


def test_a_compiled_call_follows_the_profile_without_compiling_for_each_size():
    timings = [timing(9, 4, "cpu"), timing(9, 400, "reference")]
    profiles.save(profiles.Profile({"propagate": {"float32": timings}}, {}), CPU)
    fused = []

    def note(graph, _):
        fused.append("vrkernels.propagate" in graph.code)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(vrkernels.propagate, dynamic=True, fullgraph=True, backend=note)
    for nodes in (4, 5, 40, 41, 50):
        compiled(torch.rand(2, nodes), torch.rand(2, 3, nodes, nodes))
    assert fused == [True, False]


_sizes = st.integers(1, 10**6)


@given(st.lists(st.tuples(_sizes, _sizes), min_size=2, max_size=8, unique=True))
def test_each_measured_shape_follows_its_own_timing(points):
    timings = [timing(items, width, str(index)) for index, (items, width) in enumerate(points)]
    found = rules.from_timings(timings)
    for index, (items, width) in enumerate(points):
        fits = (
            r for r in found if width <= (r.most_width or math.inf) and items <= (r.most_items or math.inf)
        )
        assert next(fits).backends == (str(index),)


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="needs Triton's interpreter")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about padding
def test_the_tile_search_keeps_what_is_faster_right_and_does_not_spill(capsys, monkeypatch):
    from vrkernels.ops.gpu import launch
    from vrkernels.tune import tiles, timing

    real_cost = tiles.cost_of

    def cost_of(row, case):
        """Twice the rows and twice the warps would each be faster, but the warps spill."""
        assert math.isfinite(real_cost(row, case).ms)
        settings = launch.tiles_for(row, CPU, torch.float32)
        return tiles.Cost(
            4 - (settings["ROWS"] == 32) - (settings["num_warps"] == 4), settings["num_warps"] // 4
        )

    monkeypatch.setattr(tiles, "cost_of", cost_of)
    monkeypatch.setattr(tiles, "rows_of", lambda case, real=tiles.rows_of: real(case)[:1])
    monkeypatch.setattr(timing, "backends_for", lambda *_: ["reference", "triton"])
    monkeypatch.setattr(timing, "_ROUNDS", 1)
    monkeypatch.setitem(shapes.GRIDS, "propagate", shapes.Grid("B", [1], "N", [3], {"T": 2}))
    assert session.Session(CPU, [], [], 1).tunes_tiles
    try:
        assert tune() == 0
        launch.forget_launches()
        settings = launch.KERNELS["propagate_forward"].on(torch.ones(1), "16").settings
    finally:
        launch.forget_launches()
    assert (settings["ROWS"], settings["COLUMNS"], settings["num_warps"]) == (32, 16, 2)
    assert "ROWS=32" in capsys.readouterr().out
