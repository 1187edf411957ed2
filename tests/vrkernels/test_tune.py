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
from tests.vrkernels.test_cli import OWN_SHAPES
from vrkernels import cli, info, profiles
from vrkernels.backends import choose_backend, measured, shipped
from vrkernels.backends.rule import holds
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
    return vrkernels.explain_backend("propagate", **cases.walk(B, N, cases.NORMS).arguments).backend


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
    assert choose_backend("propagate", CPU, torch.bfloat16, graph_steps=12, N=24) == "cpu"  # not measured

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
        for settings in [*shapes.shapes_of(operator, on_gpu=True), *shapes.trial_shapes(operator)]:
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
    timings = [timing(9, 4, "cpu"), timing(9, 100, "reference")]
    profiles.save(profiles.Profile({"propagate": {"float32": timings}}, {}), CPU)
    fused = []

    def note(graph, _):
        fused.append("vrkernels.propagate" in graph.code)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(vrkernels.propagate, dynamic=True, fullgraph=True, backend=note)
    for nodes in (4, 5, 20, 21, 50):
        compiled(torch.rand(2, nodes), torch.rand(2, 3, nodes, nodes))
    assert fused == [True, False]


def test_a_shape_is_added_to_the_profile_and_measured_again_in_its_place():
    def measure(*shape):
        assert cli.main(["tune", "--device", "cpu", "--operator", "propagate", "--shape", *shape]) == 0
        return [each["shape"] for each in stored()["timings"]["propagate"]["float32"]]

    tune()
    standard = ["B=4 N=3", "B=1 N=3", "B=4 N=24", "B=1 N=24"]
    assert measure("B=2", "N=7") == measure("N=7", "B=2") == [*standard, "B=2 N=7"]
    arguments = operator_case("propagate", {"B": 2, "N": 7}).arguments
    assert "tuned at B=2 N=7" in vrkernels.explain_backend("propagate", **arguments).reason


@pytest.mark.parametrize("operator", shipped.PUBLIC_OPERATORS)
def test_any_operator_is_tuned_at_the_users_shape(operator):
    shape = OWN_SHAPES[operator][0].split()
    assert cli.main(["tune", "--device", "cpu", "--operator", operator, "--shape", *shape]) == 0
    case = operator_case(operator, dict(pair.split("=") for pair in shape))
    assert "tuned at" in vrkernels.explain_backend(operator, **case.arguments).reason


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shape N=3", "needs an --operator"),
        ("--operator propagate --shape Q=3", "no size or option 'Q'"),
        ("--operator propagate --shape N=9999999", "does not fit"),
    ],
)
def test_a_wrong_shape_is_refused(flags, cause, capsys):
    with pytest.raises(SystemExit):
        cli.main(["tune", "--device", "cpu", *flags.split()])
    assert cause in capsys.readouterr().err


def test_a_timing_outranks_the_rule_for_its_own_kind_of_call_and_no_other():
    def backends_after(*timings):
        profiles.save(profiles.Profile({"word_walk": {"float32": list(timings)}}, {}), CPU)
        calls = [(64, 20), (64, 10), (6400, 10)]
        return [choose_backend("word_walk", CPU, torch.float32, words=w, N=64, S=4, R=R) for w, R in calls]

    def at(kinds, backend):
        return timing(64, 64, backend) | {"other_sizes": {"S": 4, "R": kinds}}

    assert backends_after() == ["reference", "cpu", "cpu"]
    assert backends_after(at(20, "cpu")) == ["cpu", "cpu", "cpu"]
    assert backends_after(at(10, "cpu")) == ["reference", "cpu", "cpu"]
    assert backends_after(at(20, "cpu"), at(10, "reference")) == ["cpu", "reference", "cpu"]
    # The first release stored no other sizes.
    assert backends_after(timing(64, 64, "reference")) == ["reference", "reference", "cpu"]


_sizes = st.one_of(st.integers(0, 70), st.integers(1, 10**6))


@given(st.lists(st.tuples(_sizes, _sizes, _sizes, _sizes), min_size=1, max_size=12, unique=True))
def test_each_measured_shape_follows_its_own_timing(points):
    timings = [
        timing(pairs, h, str(index)) | {"other_sizes": {"N": N, "E": E}}
        for index, (pairs, h, N, E) in enumerate(points)
    ]
    rules = measured.laid_over(shipped.rules_for("soft_path", CPU, torch.float32), "soft_path", timings)
    for each in timings:
        sizes = measured.sizes_of("soft_path", each)
        assert next(rule for rule in rules if holds(rule.condition, sizes)).backends == (each["backend"],)


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="needs Triton's interpreter")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about padding
def test_the_tile_search_keeps_what_is_faster_right_and_does_not_spill(capsys, monkeypatch):
    from vrkernels.ops.gpu import launch
    from vrkernels.tune import tiles, timing

    real_cost = tiles.cost_of

    def cost_of(slot, case, on_trial):
        """Twice the rows and twice the warps would each be faster, but the warps spill."""
        assert math.isfinite(real_cost(slot, case, on_trial).ms)
        with launch.trying(on_trial):
            settings = launch.tiles_for(slot.row, CPU, torch.float32)
        return tiles.Cost(
            4 - (settings["ROWS"] == 16) - (settings["num_warps"] == 8), settings["num_warps"] // 8
        )

    monkeypatch.setattr(tiles, "cost_of", cost_of)
    monkeypatch.setattr(tiles, "slots_of", lambda case, real=tiles.slots_of: real(case)[:1])
    monkeypatch.setattr(timing, "backends_for", lambda *_: ["reference", "triton"])
    monkeypatch.setattr(timing, "_ROUNDS", 1)
    monkeypatch.setitem(shapes.GRIDS, "propagate", shapes.Grid("B", [1], "N", [65], {"T": 2}))
    assert session.Session(CPU, {}, [], 1).tunes_tiles
    try:
        assert tune() == 0
        launch.forget_launches()
        settings = launch.KERNELS["propagate_begin"].on(torch.ones(1)).settings
    finally:
        launch.forget_launches()
    assert (settings["ROWS"], settings["COLUMNS"], settings["num_warps"]) == (16, 128, 4)
    assert "ROWS=16" in capsys.readouterr().out
