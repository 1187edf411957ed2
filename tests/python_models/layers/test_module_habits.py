"""The zoo's models keep PyTorch's habits."""

import functools

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from python_models.core.tokens import padded
from python_models.image import ImageConfig, ImageModel, ImageSchema
from python_models.image.inputs import ImageBatch
from python_models.soft_paths import SoftPathConfig, SoftPathModel
from python_models.soft_paths.schema import Schema
from python_models.video import ClipRnConfig, ClipRnMac, Hcrn, HcrnConfig, VideoSchema
from python_models.video.inputs import VideoBatch

SMALL = {"dim": 8, "word_dim": 4}
WORDS = ["<pad>", "<unknown>", "a", "b", "c"]
IMAGES = ImageSchema(WORDS, ["x", "y"], 5)
VIDEOS = VideoSchema(WORDS, ["x", "y"], "open", (4, 4, 3), (4, 3))
GRAPHS = Schema(WORDS, {"color": ["red", "blue"]}, ["color"], ["left"], ["red", "yes", "0"], 1)
MODELS = {
    "mac": functools.partial(ImageModel, ImageConfig(**SMALL, backbone="mac", hops=2), IMAGES),
    "linear mac": functools.partial(
        ImageModel, ImageConfig(**SMALL, backbone="mac", hops=2, read="linear"), IMAGES
    ),
    "updn": functools.partial(ImageModel, ImageConfig(**SMALL, backbone="updn"), IMAGES),
    "hcrn": functools.partial(Hcrn, HcrnConfig(**SMALL), VIDEOS),
    "cliprn": functools.partial(ClipRnMac, ClipRnConfig(**SMALL, mac_steps=2), VIDEOS),
    "tree": functools.partial(ImageModel, ImageConfig(**SMALL, gap="full", hops=2, layers=1), IMAGES),
    "steps": functools.partial(SoftPathModel, SoftPathConfig(form="steps"), GRAPHS),
    "paper": functools.partial(SoftPathModel, SoftPathConfig(form="paper"), GRAPHS),
    "switches": functools.partial(
        SoftPathModel,
        SoftPathConfig(form="paper", guide="averages", switches=True, sums=True, heads=("learned",)),
        GRAPHS,
    ),
    "choice": functools.partial(SoftPathModel, SoftPathConfig(heads=("choice",)), GRAPHS),
}


def scores(model):
    draw = functools.partial(torch.rand, generator=torch.Generator().manual_seed(0))
    question = padded([[2, 3, 4], [4]])
    if isinstance(model, ImageModel):
        return model(ImageBatch(question, draw(2, 3, 5), draw(2, 3, 7), None)).logits
    return model(VideoBatch(question, None, draw(2, 4, 4, 3), draw(2, 4, 3), None, None))


def own_layers(model):
    """Those within a module of vrkernels are that package's to test."""
    inner = tuple(
        f"{name}." for name, part in model.named_modules() if type(part).__module__.startswith("vrkernels")
    )
    kinds = nn.Linear, nn.Embedding, nn.LSTM
    return {
        name: part
        for name, part in model.named_modules()
        if isinstance(part, kinds) and not name.startswith(inner)
    }


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_was_built_without_memory_can_be_initialised(name):
    model = MODELS[name](device="meta").to_empty(device="cpu")
    for built in (model.reset_parameters, MODELS[name]):
        torch.manual_seed(0)
        fresh = built()
    torch.testing.assert_close(dict(model.named_parameters()), dict(fresh.named_parameters()), rtol=0, atol=0)
    torch.testing.assert_close(dict(model.named_buffers()), dict(fresh.named_buffers()), rtol=0, atol=0)
    assert {weight.dtype for weight in MODELS[name](dtype=torch.bfloat16).parameters()} == {torch.bfloat16}


@pytest.mark.parametrize("name", MODELS)
def test_each_module_resets_the_weights_that_it_holds_itself(name):
    for part in MODELS[name]().modules():
        if type(part).__module__.startswith("python_models") and (
            own := list(part.parameters(recurse=False))
        ):
            for weight in own:
                weight.detach().fill_(torch.nan)
            part.reset_parameters()
            assert all(weight.isfinite().all() for weight in own), type(part)


@pytest.mark.parametrize("name", list(MODELS)[:5])
def test_hooks_reach_every_layer_and_change_no_result(name):
    model, called = MODELS[name]().eval(), set()
    expected = scores(model)
    for key, layer in own_layers(model).items():
        layer.register_forward_hook(lambda *_, key=key: called.add(key))
    torch.testing.assert_close(scores(model), expected)
    assert called == own_layers(model).keys()


@pytest.mark.parametrize("name", list(MODELS)[:5])
def test_a_pruned_model_trains(name):
    model = MODELS[name]()
    layers = [layer for layer in own_layers(model).values() if isinstance(layer, nn.Linear)]
    for layer in layers:
        prune.l1_unstructured(layer, "weight", 0.25)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        scores(model).square().mean().backward()
        optimizer.step()
    assert all(layer.weight_orig.grad is not None for layer in layers)
