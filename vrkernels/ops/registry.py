"""Joins an operator's fused backends to autograd and to `torch.library`.

An operator is a package with a named tuple of inputs, tensors first, and a module for each backend:

    allocate(inputs) -> results             the outputs, then whatever backward needs
    forward(inputs, *results)               fills them
    backward(inputs, saved, grads, needed)  -> {name of an input: its gradient}

`allocate` doubles as the shape-only implementation. Backends see contiguous tensors, in float32
on the CPU; their outputs and gradients are cast back here. A backend's `READS_BFLOAT16` names the
inputs, and `grads`, that it takes in that dtype unconverted. The module `cpu_bfloat16` is the `cpu` backend
of a chip that multiplies bfloat16, and takes every tensor unconverted.

The tuple's method `on_reference()` gives the outputs in plain PyTorch, for `fallback`. Its optional
method `completed()` fills in what torch.compile would otherwise have to specialise on. Its optional
method `multiply_adds()` counts the matrix products of the reference's forward, for `FlopCounterMode`.

An eager call enters through `autograd.Function`, which costs less than the dispatcher. The
registered operator serves whatever traces or intercepts a call.
"""

import functools
import importlib
from collections.abc import Container, Sequence
from types import ModuleType
from typing import Any, get_type_hints

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .._torch_state import is_batched, needs_dispatcher
from ..backends import requested_backend
from ..backends.request import pin_to_checkpoints
from . import fallback

LIBRARY = torch.library.Library("vrkernels", "DEF")
Gradients = dict[str, Any]  # tensors, or None for absent inputs

_NARROW = frozenset([torch.float16, torch.bfloat16])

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


@functools.cache
def _unconverted(kernels: ModuleType) -> Container[str]:
    return getattr(kernels, "READS_BFLOAT16", ())


def _prepared(tensor: Tensor | None, backend: str, reads_bfloat16: bool = False) -> Tensor | None:
    if tensor is None:
        return None
    dtype = tensor.dtype
    if dtype in _NARROW and backend == "cpu" and not (reads_bfloat16 and dtype == torch.bfloat16):
        return tensor.to(torch.float32, memory_format=torch.contiguous_format)
    # A negated view is contiguous, but its memory holds the other sign.
    return (tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous()


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _like(grad: Tensor, value: Tensor) -> Tensor:
    grad = _cast(grad, value.dtype).contiguous()
    return grad if grad.dim() == value.dim() else grad.view(value.shape)


class Operator:
    """Below, `arguments` are the inputs, the backend's name, and whether that backend was forced."""

    def __init__(self, package: str, inputs: Any, outputs: int, saved: int) -> None:
        self.package = package
        self.name = package.rpartition(".")[2]
        self.inputs = inputs
        self.outputs = outputs
        self.saved = saved
        self.completes = hasattr(inputs, "completed")
        types = {field: _SCHEMA_TYPES[hint] for field, hint in get_type_hints(inputs).items()}
        self.tensor_names = [field for field, kind in types.items() if kind.startswith("Tensor")]
        self.tensors = len(self.tensor_names)
        self.mask_places = [place for place, name in enumerate(self.tensor_names) if name.endswith("mask")]

        # A class of its own, so that profiles and `grad_fn` name the operator.
        self.eager_call: Any = type(f"vrkernels_{self.name}", (_EagerCall,), {"operator": self})

        fields = [*(f"{kind} {field}" for field, kind in types.items()), "str backend", "bool forced"]
        self.forward_op = self._define(
            self.name, fields, outputs + saved, self._forward_entry, self._fake_forward
        )
        grads = [f"Tensor? grad{index}" for index in range(outputs)]
        kept = [f"Tensor saved{index}" for index in range(saved)]
        # One result for each input, rather than a list, is what lets vmap loop over it.
        self.backward_op = self._define(
            f"{self.name}_backward",
            [*grads, *kept, *fields, "int needs"],
            self.tensors,
            self._backward_entry,
            self._fake_backward,
        )
        torch.library.register_autograd(
            self.forward_op, self.differentiate, setup_context=self._remember_registered, lib=LIBRARY
        )
        torch.library.register_autograd(self.backward_op, self._refuse, lib=LIBRARY)
        if hasattr(inputs, "multiply_adds"):
            register_flop_formula(self.forward_op.overloadpacket, get_raw=True)(self._forward_flops)
            register_flop_formula(self.backward_op.overloadpacket, get_raw=True)(self._backward_flops)

    @staticmethod
    def _define(name: str, fields: list[str], results: int, real: Any, fake: Any) -> Any:
        LIBRARY.define(f"{name}({', '.join(fields)}) -> ({', '.join(['Tensor'] * results)})")
        LIBRARY.impl(name, real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"vrkernels::{name}", fake, lib=LIBRARY)
        return getattr(torch.ops.vrkernels, name).default

    def __call__(self, *inputs_and_backend: Any) -> tuple[Tensor, ...]:
        """The outputs."""
        arguments = (*inputs_and_backend, requested_backend() != "auto")
        if needs_dispatcher(arguments[: self.tensors]):
            results = self.forward_op(*arguments)
            return tuple(results[: self.outputs]) if self.outputs + self.saved > 1 else (results,)
        if torch.is_grad_enabled():
            return self.eager_call.apply(*arguments)
        return tuple(self.forward(arguments)[: self.outputs])

    def _for_backend(self, values: Sequence[Any], backend: str) -> tuple[ModuleType, Any]:
        kernels = backend_module(self.package, backend)
        as_is = _unconverted(kernels)
        pairs = zip(self.tensor_names, values, strict=False)
        tensors = [_prepared(tensor, backend, name in as_is) for name, tensor in pairs]
        return kernels, self.inputs(*tensors, *values[self.tensors :])

    def _completed(self, inputs: Any) -> Any:
        return inputs.completed() if self.completes else inputs

    def _with_outputs_cast(self, results: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
        for index in range(self.outputs):
            results[index] = _cast(results[index], dtype)
        return results

    def forward(self, arguments: Sequence[Any]) -> list[Tensor]:
        """The outputs, then what backward needs."""
        *values, backend, forced = arguments

        def on_kernels() -> list[Tensor]:
            kernels, inputs = self._for_backend(values, backend)
            results = kernels.allocate(inputs)
            kernels.forward(self._completed(inputs), *results)
            return results

        def on_reference() -> list[Tensor]:
            kernels, inputs = self._for_backend(values, backend)
            results = kernels.allocate(inputs)  # a compiled graph expects these very shapes
            outputs = fallback.reference_outputs(self._completed(self.inputs(*values)))
            for result, output in zip(results, outputs, strict=False):
                result.copy_(output)
            return results

        first = values[0]
        results = fallback.attempt(self.name, backend, first.device, forced, on_kernels, on_reference)
        return self._with_outputs_cast(results, first.dtype)

    def backward(
        self, grads: Sequence[Any], saved: Sequence[Tensor], arguments: Sequence[Any], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """A gradient or None for each tensor among the inputs."""
        *values, backend, forced = arguments
        needed = [name for name, want in zip(self.tensor_names, wanted, strict=False) if want]

        def on_kernels() -> Gradients:
            kernels, inputs = self._for_backend(values, backend)
            reads_bfloat16 = "grads" in _unconverted(kernels)
            return kernels.backward(
                self._completed(inputs),
                [tensor.contiguous() for tensor in saved],
                [_prepared(grad, backend, reads_bfloat16) for grad in grads],
                needed,
            )

        def on_reference() -> Gradients:
            return fallback.reference_gradients(self._completed(self.inputs(*values)), needed, grads)

        found = fallback.attempt(self.name, backend, values[0].device, forced, on_kernels, on_reference)
        triples = zip(self.tensor_names, values, wanted, strict=False)
        return [_like(found[name], value) if want else None for name, value, want in triples]

    def remember(self, ctx: Any, arguments: Sequence[Any], saved: Sequence[Tensor]) -> None:
        ctx.set_materialize_grads(False)
        tensors = list(arguments[: self.tensors])
        if any(ctx.needs_input_grad):
            for place in self.mask_places:  # as on the reference, a caller may change a mask after forward
                if tensors[place] is not None:
                    tensors[place] = tensors[place].clone(memory_format=torch.contiguous_format)
        ctx.save_for_backward(*saved, *tensors)
        ctx.options = arguments[self.tensors :]

    def differentiate(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        grads = grads[: self.outputs]
        given = [grad for grad in grads if grad is not None]
        wanted = ctx.needs_input_grad
        if not given:
            return (None,) * len(wanted)
        tensors = ctx.saved_tensors
        # With `create_graph`, the registered operator leaves a node that refuses a second derivative.
        if torch.is_grad_enabled() or needs_dispatcher(given) or any(map(is_batched, given)):
            needs = sum(want << index for index, want in enumerate(wanted))
            every = self.backward_op(*grads, *tensors, *ctx.options, needs)
            found = [grad if want else None for grad, want in zip(every, wanted, strict=False)]
        else:
            arguments = (*tensors[self.saved :], *ctx.options)
            found = self.backward(grads, tensors[: self.saved], arguments, wanted)
        return (*found, *[None] * (len(wanted) - self.tensors))

    # The dispatcher's entries.

    def _forward_entry(self, *arguments: Any) -> Any:
        pin_to_checkpoints(requested_backend())  # a compiled function reaches no other code of ours
        results = self.forward(arguments)
        return tuple(results) if len(results) > 1 else results[0]

    def _fake_forward(self, *arguments: Any) -> Any:
        *values, backend, _ = arguments
        kernels, inputs = self._for_backend(values, backend)
        results = self._with_outputs_cast(kernels.allocate(inputs), values[0].dtype)
        return tuple(results) if len(results) > 1 else results[0]

    def _split(self, flat: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any], list[bool]]:
        """The backward operator's arguments, as `backward` takes them."""
        first_input = self.outputs + self.saved
        wanted = [bool(flat[-1] >> index & 1) for index in range(self.tensors)]
        return flat[: self.outputs], flat[self.outputs : first_input], flat[first_input:-1], wanted

    def _backward_entry(self, *flat: Any) -> tuple[Tensor, ...]:
        grads, saved, arguments, wanted = self._split(flat)
        found = self.backward(grads, saved, arguments, wanted)
        return tuple(arguments[0].new_empty(0) if grad is None else grad for grad in found)

    def _fake_backward(self, *flat: Any) -> tuple[Tensor, ...]:
        _, _, arguments, wanted = self._split(flat)
        pairs = zip(arguments, wanted, strict=False)
        return tuple(
            value.new_empty(value.shape) if want else arguments[0].new_empty(0) for value, want in pairs
        )

    def _forward_flops(self, *arguments: Any, **_: Any) -> int:
        return 2 * self.inputs(*arguments[:-2]).multiply_adds()

    def _backward_flops(self, *flat: Any, **_: Any) -> int:
        """A product is repeated for the gradient of each of its operands."""
        return 2 * self._forward_flops(*self._split(flat)[2])

    def _remember_registered(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        saved = output[self.outputs :] if self.saved else ()
        ctx.mark_non_differentiable(*saved)
        self.remember(ctx, inputs, saved)

    def _refuse(self, ctx: Any, *grads: Any) -> None:
        raise RuntimeError(
            f"the fused {self.name} has no second derivative; "
            "call it under vrkernels.use_backend('reference')"
        )


class _EagerCall(torch.autograd.Function):
    operator: Operator

    @classmethod
    def forward(cls, ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        operator = cls.operator
        results = operator.forward(arguments)
        operator.remember(ctx, arguments, results[operator.outputs :])
        return tuple(results[: operator.outputs])

    @classmethod
    def backward(cls, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return cls.operator.differentiate(ctx, *grads)


def register(package: str, inputs: type, *, outputs: int = 1, saved: int = 0) -> Operator:
    """Define `torch.ops.vrkernels.<package's name>`. Call the result with the inputs and a backend."""
    return Operator(package, inputs, outputs, saved)
