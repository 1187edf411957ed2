"""Whole training steps, as a GPU would be given them."""

import functools
import threading

import msgspec
import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import vrkernels
from python_models.api.families import FAMILIES, build
from python_models.api.launch import plan
from python_models.training import loading, loop
from python_models.training.run import Run, RunConfig
from python_models.training.step import without_onednn
from python_models.training.task import Training
from tests.support import fake_cuda, zoo
from tests.support.fake_cuda import DEVICE, HostTraffic, NoHostTraffic

NARROW = {"dim": 8, "word_dim": 4, "dropout": 0.1}
SHALLOW = NARROW | {"hops": 1, "layers": 1}
CONFIGURATIONS = {
    "soft-paths-steps": ("soft-paths", {"form": "steps"}),
    "soft-paths-slots": ("soft-paths", {"form": "slots"}),
    "soft-paths-hops": ("soft-paths", {"form": "hops"}),
    "lognet": ("lognet", SHALLOW | {"batch_norm": True, "precision": "bfloat16"}),
    "lognet-gap": ("lognet", SHALLOW | {"gap": "full"}),
    "mac-muon-float16": ("mac", NARROW | {"hops": 1, "dim": 32, "optimizer": "muon", "precision": "float16"}),
    "updn": ("updn", NARROW | {"accumulate": 2, "precision": "float16"}),
    "hcrn": ("hcrn", NARROW),
    "cliprn-mac": ("cliprn-mac", NARROW | {"mac_steps": 1}),
}


@pytest.fixture(scope="module")
def prepare(clevr, tmp_path_factory):
    videos = zoo.tgif(tmp_path_factory.mktemp("tgif"))
    graphs = tmp_path_factory.mktemp("graphs")
    nodes = {"a": {"role": "pump"}, "b": {"role": "tank"}}
    zoo.write(graphs / "g.json", {"nodes": nodes, "edges": [["a", "feeds", "b"]]})
    rows = ["What does the pump feed?,tank", "Is it a pump?,yes", "Which is a tank?,b", "How many pumps?,1"]
    for split in ("train", "val"):
        zoo.write(
            graphs / f"{split}.csv", "graph,question,answer\n" + "".join(f"g.json,{row}\n" for row in rows)
        )

    def prepare(model, **overrides):
        folder = videos if model in ("hcrn", "cliprn-mac") else clevr
        folder = graphs if overrides.get("form") == "hops" else folder
        family = FAMILIES[model]
        dataset, config, settings = plan(family, folder, {"batch_size": 4} | overrides)
        data = family.read_training(folder, config, settings, None)
        details = msgspec.to_builtins(family.describe(config, data))
        record = RunConfig(model=model, dataset=dataset, command="", settings=settings, details=details)
        torch.manual_seed(0)
        return Training(build(family, record), data, settings), record

    return prepare


def step_on_fake_cuda(task, record, tmp_path, backend="reference"):
    parts = next(loading.training_batches(task.batcher, task.order, range(1), torch.device("cpu")))
    with fake_cuda.fake_cuda(backend):
        fake_cuda.move(task.trained.model)
        trainer = loop.Trainer(task, record, Run(tmp_path), DEVICE)
        with NoHostTraffic(allows_queued_copies=True):
            parts = loading.send(parts, DEVICE)
        with NoHostTraffic():
            trainer._update(parts, 0.9)
    return trainer


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "triton") for name in CONFIGURATIONS]
    + [(name, "reference") for name in ("soft-paths-slots", "lognet", "cliprn-mac")],
)
def test_a_step_neither_waits_for_the_device_nor_copies_to_it(name, backend, prepare, tmp_path):
    model, overrides = CONFIGURATIONS[name]
    trainer = step_on_fake_cuda(*prepare(model, **overrides), tmp_path, backend)
    step = trainer.take_step
    assert [report.device for report in trainer.unread] == [DEVICE]
    assert len(step.optimizer.state) > 0.8 * len(step.parameters)  # so backward reached them
    assert step.scaler.is_enabled() == (overrides.get("precision") == "float16")


class WaitsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * gradient.max().item()


FAULTS = {
    "item": lambda x: x * x.sum().item(),
    "if": lambda x: x if x.isfinite().all() else 2 * x,
    "cpu": lambda x: x + x.sum().cpu(),
    "tolist": lambda x: x * len(x.tolist()),
    "mask": lambda x: x + x[x > 0].sum(),
    "nonzero": lambda x: x + x.nonzero().sum(),
    "tensor": lambda x: x + torch.tensor([1.0], device=x.device),
    "to": lambda x: x + torch.ones(1).to(x.device),
    "list index": lambda x: x + x[[0, 1]].sum(),
    "backward": WaitsInBackward.apply,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_can_fail(fault):
    with fake_cuda.fake_cuda():
        x = torch.ones(3, device=DEVICE, requires_grad=True)
        with NoHostTraffic():
            (x * x[torch.arange(3, device=DEVICE)]).sum().backward()
            with pytest.raises(HostTraffic):
                FAULTS[fault](2 * x).sum().backward()


def test_the_check_fails_on_a_model_that_waits(prepare, tmp_path):
    task, record = prepare("updn", **NARROW)
    task.trained.model.question.register_forward_hook(lambda _, __, out: FAULTS["to"](out))
    with pytest.raises(HostTraffic, match="copies"):
        step_on_fake_cuda(task, record, tmp_path)


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats the recorded operators on the same memory, without Python."""

    recordings = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        call = functools.partial(operator, *arguments, **options or {})
        result = call()
        if not operator.is_view and operator.namespace == "aten":
            self.calls.append((call, None if operator._schema.is_mutable else result))
        return result

    def warm_up(self, work):
        return work()

    def record(self, work):
        Tape.recordings += 1
        self.calls = calls = []
        with self:
            result = work()
        done_while_recording = [True]

        @torch.no_grad()
        def replay():
            for call, places in () if done_while_recording and done_while_recording.pop() else calls:
                fresh = call()
                for place, value in zip(pytree.tree_leaves(places), pytree.tree_leaves(fresh), strict=False):
                    if isinstance(place, torch.Tensor):
                        place.data.copy_(value)

        return replay, result


@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        ("soft-paths", {"curriculum_steps": 0}),
        ("mac", NARROW | {"hops": 1, "dim": 32, "dropout": 0, "optimizer": "muon"}),
    ],
)
def test_replayed_steps_train_as_usual_ones_do(model, overrides, prepare, tmp_path, monkeypatch):
    """So neither the batch, the learning rate nor the progress is frozen into a graph."""
    monkeypatch.setattr(loop, "CudaRecorder", Tape)
    monkeypatch.setattr(Tape, "recordings", 0)
    runs = []
    for replayed in (False, True):
        task, record = prepare(model, **overrides, steps=12, warmup_steps=6, pad_to=32, cuda_graphs=replayed)
        trainer = loop.Trainer(task, record, Run(tmp_path), torch.device("cpu"))
        with vrkernels.use_backend("reference"), without_onednn():
            for step, parts in enumerate(
                loading.training_batches(task.batcher, task.order, range(12), trainer.device)
            ):
                trainer._update(parts, step / 12)
        runs.append(torch.stack(trainer.unread))
    assert 1 <= Tape.recordings <= 2
    torch.testing.assert_close(*runs, rtol=1e-3, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_each_model_trains_on_a_gpu_alike_with_and_without_cuda_graphs(name, prepare, tmp_path):
    model, overrides = CONFIGURATIONS[name]
    device = torch.device("cuda", 0)
    losses = []
    for replayed in (False, True):
        task, record = prepare(model, **overrides, steps=12, pad_to=32, cuda_graphs=replayed)
        if replayed and not task.capturable:
            break
        task.trained.model.to(device)
        trainer = loop.Trainer(task, record, Run(tmp_path), device)
        for step, parts in enumerate(loading.training_batches(task.batcher, task.order, range(12), device)):
            trainer._update(parts, step / 12)
        losses.append(torch.stack(trainer.unread)[:, 0])
        assert losses[-1].isfinite().all()
        assert not replayed or trainer.replayed.graphs
    torch.testing.assert_close(losses[-1], losses[0], rtol=0.05, atol=0.01)


def test_batches_are_made_ahead_and_come_in_order():
    third_is_made = threading.Event()

    def batches():
        yield from (1, 2)
        third_is_made.set()
        yield 3
        raise ZeroDivisionError

    coming = loading.prefetched(batches(), lambda: None)
    assert next(coming) == 1
    assert third_is_made.wait(30)
    assert [next(coming), next(coming)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(coming)
