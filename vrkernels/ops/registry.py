"""Registers an operator's fused backends with `torch.library`.

An operator is a package with a named tuple of inputs and a module for each backend, which has

    allocate(inputs) -> results             the outputs, then whatever backward needs
    forward(inputs, *results)               fills them
    backward(inputs, saved, grads, needed)  -> {name of an input: its gradient}

`allocate` doubles as the shape-only implementation. Backends see contiguous tensors, in float32
on the CPU; their outputs and gradients are cast back here. A backend's `READS_BFLOAT16` names the
inputs, and `grads`, that it takes in that dtype unconverted.
"""

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any, get_type_hints

import torch
from torch import Tensor

LIBRARY = torch.library.Library("vrkernels", "DEF")
Gradients = dict[str, Any]  # tensors, or None for absent inputs

_SCHEMA_TYPES: dict[Any, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    list[int]: "int[]",
}


@functools.cache
def backend_module(package: str, backend: str) -> ModuleType:
    return importlib.import_module(f"{package}.{backend}")


def _prepared(value: Any, backend: str, reads_bfloat16: bool = False) -> Any:
    if not isinstance(value, Tensor):
        return value
    if backend == "cpu" and (
        value.dtype == torch.float16 or (value.dtype == torch.bfloat16 and not reads_bfloat16)
    ):
        return value.to(torch.float32, memory_format=torch.contiguous_format)
    # A negated view is contiguous, but its memory holds the other sign.
    return (value.resolve_neg() if value.is_neg() else value).contiguous()


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _like(grad: Tensor, value: Tensor) -> Tensor:
    grad = _cast(grad, value.dtype).contiguous()
    return grad if grad.dim() == value.dim() else grad.view(value.shape)


class _Registration:
    def __init__(self, package: str, inputs: Any, outputs: int, saved: int) -> None:
        self.package, self.inputs, self.outputs, self.saved = package, inputs, outputs, saved
        self.name = name = package.rpartition(".")[2]
        types = {field: _SCHEMA_TYPES[hint] for field, hint in get_type_hints(inputs).items()}
        # Tensors come first among the inputs.
        self.tensors = sum(kind.startswith("Tensor") for kind in types.values())

        fields = ", ".join([*(f"{kind} {field}" for field, kind in types.items()), "str backend"])
        extras = [f"Tensor? grad{i}" for i in range(outputs)]
        extras += [f"Tensor saved{i}" for i in range(saved)]
        results = ", ".join(["Tensor"] * (outputs + saved))
        LIBRARY.define(f"{name}({fields}) -> ({results})")
        LIBRARY.define(f"{name}_backward({', '.join(extras)}, {fields}, int needs) -> Tensor[]")
        for suffix, real, fake in (
            ("", self.forward, functools.partial(self.forward, run=False)),
            ("_backward", self.backward, self.fake_backward),
        ):
            LIBRARY.impl(name + suffix, real, "CompositeExplicitAutograd")
            torch.library.register_fake(f"vrkernels::{name}{suffix}", fake, lib=LIBRARY)
        self.forward_op = getattr(torch.ops.vrkernels, name).default
        self.backward_op = getattr(torch.ops.vrkernels, f"{name}_backward").default
        torch.library.register_autograd(
            self.forward_op, self.differentiate, setup_context=self.remember, lib=LIBRARY
        )
        torch.library.register_autograd(self.backward_op, self.refuse, lib=LIBRARY)

    def prepare(self, values: Sequence[Any], backend: str, names: Sequence[str]) -> list[Any]:
        as_is = getattr(backend_module(self.package, backend), "READS_BFLOAT16", ())
        return [_prepared(value, backend, name in as_is) for name, value in zip(names, values, strict=True)]

    def forward(self, *arguments: Any, run: bool = True) -> Tensor | tuple[Tensor, ...]:
        *values, backend = arguments
        kernels = backend_module(self.package, backend)
        inputs = self.inputs(*self.prepare(values, backend, self.inputs._fields))
        results = list(kernels.allocate(inputs))
        if run:
            kernels.forward(inputs, *results)
        for index in range(self.outputs):
            results[index] = _cast(results[index], values[0].dtype)
        return tuple(results) if len(results) > 1 else results[0]

    def needed(self, values: Sequence[Any], needs: int) -> dict[str, Tensor]:
        fields = self.inputs._fields
        return {fields[i]: values[i] for i in range(self.tensors) if needs >> i & 1}

    def backward(self, *arguments: Any) -> list[Tensor]:
        first_input = self.outputs + self.saved
        *values, backend, needs = arguments[first_input:]
        needed = self.needed(values, needs)
        found = backend_module(self.package, backend).backward(
            self.inputs(*self.prepare(values, backend, self.inputs._fields)),
            [tensor.contiguous() for tensor in arguments[self.outputs : first_input]],
            self.prepare(arguments[: self.outputs], backend, ["grads"] * self.outputs),
            needed,
        )
        return [_like(found[name], value) for name, value in needed.items()]

    def fake_backward(self, *arguments: Any) -> list[Tensor]:
        needed = self.needed(arguments[self.outputs + self.saved :], arguments[-1])
        return [value.new_empty(value.shape) for value in needed.values()]

    def remember(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        saved = output[self.outputs :] if self.saved else ()
        ctx.mark_non_differentiable(*saved)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved, *inputs[: self.tensors])
        ctx.options = inputs[self.tensors :]

    def differentiate(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        grads, wanted = grads[: self.outputs], ctx.needs_input_grad
        if all(grad is None for grad in grads):
            return (None,) * len(wanted)
        needs = sum(want << index for index, want in enumerate(wanted))
        found = iter(self.backward_op(*grads, *ctx.saved_tensors, *ctx.options, needs))
        return tuple(next(found) if want else None for want in wanted)

    def refuse(self, ctx: Any, *grads: Any) -> None:
        raise RuntimeError(
            f"the fused {self.name} has no second derivative; "
            "call it under vrkernels.use_backend('reference')"
        )


def register(package: str, inputs: type, *, outputs: int = 1, saved: int = 0) -> Any:
    """Define `torch.ops.vrkernels.<package's name>(*inputs, backend)`, and return it."""
    return _Registration(package, inputs, outputs, saved).forward_op
