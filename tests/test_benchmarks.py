"""The benchmarks compare like with like. Nothing here asserts a time."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import workloads
from benchmarks.__main__ import ROOT, SUITES, main
from benchmarks.literal import LITERAL
from benchmarks.suites import knowledge_graphs, models
from python_models.image import ImageConfig
from python_models.soft_paths import SoftPathConfig
from python_models.soft_paths.task.presets import PRESETS
from python_models.video import ClipRnConfig, HcrnConfig
from vrkernels.backends import bfloat16
from vrkernels.bench import cases, forms
from vrkernels.bench.accuracy import results

NARROW = {"dim": 8, "word_dim": 4}
SMALL = {
    "hcrn": lambda: workloads.video(HcrnConfig(**NARROW), B=2, channels=6),
    "cliprn-mac": lambda: workloads.video(ClipRnConfig(**NARROW, mac_steps=2), B=2, clips=3, channels=6),
    "cog": lambda: workloads.soft_paths(SoftPathConfig(**PRESETS["cog"][0]), B=2, N=4),
    "soft-paths": lambda: workloads.soft_paths(SoftPathConfig(), B=2, N=4),
} | {
    name: lambda name=name: workloads.image(ImageConfig(name, **NARROW, hops=2), B=2, channels=6)
    for name in ("lognet", "mac", "updn")
}


@pytest.mark.parametrize(
    "build",
    [
        lambda: cases.relation_case(2, 3, 5, 2, 8, 2, gated=True, shared=True),
        lambda: cases.relation_case(2, 1, 5, 2, 8, 2, form="multiplicative"),
        lambda: cases.gcn_case(2, 5, 8, 2, 3, masked=True, tied=False),
        lambda: cases.gcn_case(2, 5, 8, 1, 3),
    ],
)
def test_the_literal_forms_compute_the_same(build):
    case = build().to(dtype=torch.float64)
    torch.testing.assert_close(
        results(LITERAL[case.operator], case), results(forms.eager(case.operator), case)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_a_model_compiles_with_no_graph_break(name):
    """Dynamo declines LSTMs unless it is told otherwise."""
    work = SMALL[name]()
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        compiled = work._replace(model=torch.compile(work.model, fullgraph=True, backend="eager"))
        losses = []
        for each in (work, compiled):
            torch.manual_seed(1)
            losses.append(each.loss())
    torch.testing.assert_close(*losses)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", SMALL)
def test_a_training_step_replays_in_a_cuda_graph(name):
    work, graph, side = SMALL[name]().to(torch.device("cuda")), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    optimizer = torch.optim.AdamW(work.model.parameters(), 0.003, fused=True, capturable=True)

    def step():
        optimizer.zero_grad()
        (loss := work.loss()).backward()
        optimizer.step()
        return loss.detach()

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        first = step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        last = step()
    for _ in range(100):
        graph.replay()
    assert last < first


@pytest.mark.parametrize("name", ["HCRN, released", "LOGNet, 14 objects"])
def test_a_step_takes_the_arithmetic_that_the_results_state(name):
    stated = json.loads((ROOT / "benchmarks/results/cpu/models.json").read_text())["rows"][name]["gflop"]
    with torch.device("meta"):
        work = models.MODELS[name]()
    assert models.gigaflops(work) == pytest.approx(stated, rel=0.01)


def test_measuring_writes_results_with_their_conditions(tmp_path, capsys):
    main(["measure", "--suites", "sampler", "--rounds", "1", "--results", str(tmp_path)])
    report = json.loads((tmp_path / "sampler.json").read_text())
    assert report["environment"]["torch"] == torch.__version__
    assert report["rows"]["n = 20"].keys() == {"size", "ours", "enumeration"}
    assert "| n = 1024 |" in capsys.readouterr().out


def test_the_bfloat16_suites_are_skipped_on_a_cpu_without_its_products(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bfloat16, "chip_multiplies", lambda: False)
    main(["measure", "--suites", "bfloat16", "autocast", "--results", str(tmp_path)])
    assert capsys.readouterr().out.count("is skipped: this CPU does not multiply bfloat16") == 2
    assert not list(tmp_path.iterdir())


def test_the_knowledge_graph_suites_check_their_rivals(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(cases.CASES, "tiny", lambda: cases.relations_case(2, 9, 20, 2, d=3))
    monkeypatch.setattr(knowledge_graphs, "GRAPH_CASES", ["tiny"])
    monkeypatch.setitem(forms.FORMS, "compiled", forms.eager)
    measure = ["measure", "--rounds", "1", "--results", str(tmp_path), "--suites", "knowledge-graphs"]
    main([*measure, "graph-growth", "one-hot-walk"])
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("| of the floor |", "preparing, 10x edges", "| one-hot |"))
    monkeypatch.setitem(forms.FORMS, "tuned", lambda name: partial(forms.eager(name), reduce="mean"))
    with pytest.raises(RuntimeError, match="disagree"):
        main(measure)


def test_the_saved_results_draw(tmp_path, capsys):
    main(["draw", "--plots", str(tmp_path)])
    printed = capsys.readouterr().out
    assert {name for name in SUITES if f"| {name}, ms |" not in printed} <= {"bfloat16", "autocast"}
    for name in ("operators", "sweeps", "headline"):
        assert np.asarray(Image.open(tmp_path / f"{name}.png")).std() > 5
