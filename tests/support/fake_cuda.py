"""A CUDA device that computes only shapes, and notices whatever would make a real one wait."""

import itertools
from collections import Counter, defaultdict
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import vrkernels

DEVICE = torch.device("cuda", 0)
aten = torch.ops.aten
_READ_BY_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class HostTraffic(AssertionError):
    """A wait for the device, or a copy from the host."""


def _tensors(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _waits(operator, arguments, options):
    if operator.overloadpacket in _INDEXING:  # a mask must be counted first; integers need not
        return any(index.dtype == torch.bool for index in _tensors(arguments[1]))
    return bool(_READ_BY_THE_HOST & set(operator.tags)) and options.get("output_size") is None


class NoHostTraffic(TorchDispatchMode):
    def __init__(self, allows_queued_copies=False):
        super().__init__()
        self.allows_queued_copies = allows_queued_copies

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if operator.namespace == "prim":  # questions about a tensor, such as its device
            return operator(*arguments, **options)
        inputs = _tensors((arguments, options))
        on_device = any(tensor.is_cuda for tensor in inputs)
        if on_device and _waits(operator, arguments, options):
            raise HostTraffic(f"{operator} waits for the device")
        is_copy = operator.overloadpacket in (aten._to_copy, aten.copy_)
        # Elsewhere than in a copy, a scalar on the host becomes a kernel's argument.
        on_host = any(tensor.is_cpu and (is_copy or tensor.dim()) for tensor in inputs)
        is_queued = options.get("non_blocking") and not on_device and self.allows_queued_copies
        if (
            on_host
            and not is_queued
            and (on_device or torch.device(options.get("device") or "cpu").type == "cuda")
        ):
            raise HostTraffic(f"{operator} copies between the host and the device")
        result = operator(*arguments, **options)
        if is_copy and on_device and result.is_cpu:
            raise HostTraffic(f"{operator} copies to the host")
        return result


def _backward(loss):
    """Autograd's engine asks the driver for streams, so this calls the same nodes in the same order."""
    waiting, unvisited = Counter(), [loss.grad_fn]
    while unvisited:
        for child, _ in unvisited.pop().next_functions:
            if child is not None:
                waiting[child] += 1
                unvisited += [child] * (waiting[child] == 1)

    arrived = defaultdict(dict, {loss.grad_fn: {0: torch.ones_like(loss)}})
    ready = [loss.grad_fn]
    while ready:
        node = ready.pop()
        with torch.no_grad():
            results = _call(node, arrived.pop(node, {}))
        for (child, place), gradient in zip(node.next_functions, results, strict=False):
            if child is None:
                continue
            if gradient is not None:
                expected = child._input_metadata[place]
                arrived[child][place] = gradient.sum_to_size(expected.shape).to(expected.dtype)
            waiting[child] -= 1
            ready += [child] * (not waiting[child])


def _call(node, gradients):
    if not gradients:
        return [None] * len(node.next_functions)
    if hasattr(node, "variable"):
        node.variable.grad = gradients[0].contiguous()
        return []
    filled = [
        gradients[place] if place in gradients else torch.zeros(own.shape, dtype=own.dtype, device=DEVICE)
        for place, own in enumerate(node._input_metadata)
    ]
    is_python = isinstance(node, torch.autograd.function.BackwardCFunction)
    results = node.apply(*filled) if is_python else node(*filled)
    results = list(results) if isinstance(results, tuple) else [results]
    if is_python:  # it also answers for arguments that are not tensors, which have no edge
        wanted = itertools.compress(results, node.needs_input_grad)
        results = [None if child is None else next(wanted) for child, _ in node.next_functions]
    return results


def _on_device(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=DEVICE)


def move(model):
    """`Module.to` would keep the real parameters, which cannot hold fake data."""
    fakes = {id(p): torch.nn.Parameter(_on_device(p), p.requires_grad) for p in model.parameters()}
    for layer in model.modules():
        for name, parameter in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, fakes[id(parameter)])
        for name, buffer in list(layer.named_buffers(recurse=False)):
            setattr(layer, name, _on_device(buffer))


@contextmanager
def fake_cuda(backend="reference"):
    """Under `triton`, fused operators give only shapes. Their launches are checked on the emulator."""
    if not torch.backends.cuda.is_built():
        pytest.skip("a fake CUDA device needs a CUDA build of PyTorch, though no GPU")
    if backend == "triton":
        pytest.importorskip("triton")
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        vrkernels.use_backend(backend),
        mock.patch("vrkernels.backends.backend_problem", lambda *_: None),
        torch.backends.cudnn.flags(enabled=False),
        mock.patch.object(FakeTensor, "backward", _backward),
        # Or autocast and the gradient scaler would turn themselves off:
        mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        mock.patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
    ):
        yield
