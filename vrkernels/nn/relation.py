import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .._torch_state import assert_without_waiting
from ..ops.arguments import Arguments, check_choice, check_int
from ..ops.conditional_relation import FORMS, conditional_relation
from ..ops.subset_pool import subset_gather
from .init import Device, Factory, reset_biases, reset_children, reset_weights, xavier, zeros
from .lstm import Lstm
from .subsets import SubsetSampler

_SEQUENTIAL_FORMS = ("sequential", "sequential-additive")


class ConditionalRelation(nn.Module):
    """A Conditional Relation Network (CRN) unit: relates subsets of objects, under conditions.

    Args:
        dim: width of objects, conditions and results.
        num_objects: n, such as the frames of a clip.
        sizes: subset sizes. The default is n - 1 down to 2, or just n for one or two objects.
        t: subsets drawn for each size.
        form: `additive`, `multiplicative`, or `sequential`, which runs a bidirectional LSTM over
            `[x; x * cond; cond]` along a subset's members and keeps the maximum over them.
            `sequential-additive` runs it over `[x; cond]`.
        conditions: C; two give the dual variant of any form, and none an unconditioned unit.
        gated: multiply by a sigmoid gate (not in the sequential form).
        device, dtype: of the parameters.
    """

    def __init__(
        self,
        dim: int,
        num_objects: int,
        *,
        sizes: Iterable[int] | None = None,
        t: int = 1,
        form: str = "additive",
        conditions: int = 1,
        gated: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        check_choice("form", form, (*FORMS, *_SEQUENTIAL_FORMS))
        self.dim = check_int("dim", dim, 1)
        self.form = form
        self.conditions = check_int("conditions", conditions, 0)
        n = check_int("num_objects", num_objects, 1)
        if sizes is None:
            sizes = range(n - 1, 1, -1) if n > 2 else [n]
        self.sampler = SubsetSampler(n, sizes, t)
        size_count = len(self.sampler.sizes)
        fan_in = (1 + conditions * (1 if form.endswith("additive") else 2)) * dim
        if form in _SEQUENTIAL_FORMS:
            if gated or dim % 2:
                raise ValueError("the sequential form needs an even dim, and cannot be gated")
            self.encoders = nn.ModuleList(
                Lstm(fan_in, dim // 2, batch_first=True, bidirectional=True, **factory)
                for _ in range(size_count)
            )
            return
        self.weight = xavier(size_count, dim, fan_in, **factory)
        self.bias = zeros(size_count, dim, **factory)
        self.gate_weight = xavier(size_count, dim, fan_in, **factory) if gated else None
        self.gate_bias = zeros(size_count, dim, **factory) if gated else None

    def reset_parameters(self) -> None:
        reset_children(self)
        if self.form not in _SEQUENTIAL_FORMS:
            reset_weights(self.weight, self.gate_weight)
            reset_biases(self.bias, self.gate_bias)

    def forward(self, x: Tensor, cond: Tensor, subsets: Tensor | None = None) -> Tensor:
        """`x [..., n, K, dim]` and `cond [..., C, dim]` give `[..., sizes, K, dim]`.

        The first leading axis is the batch, which shares its subsets. Along any others (clips,
        say), each entry draws its own in training. `subsets` replaces the draw. In a sequential
        form, each of its rows must begin with as many members as its size, or be empty.
        """
        check = Arguments("x", x)
        check.sizes |= {"num_objects": self.sampler.n, "dim": self.dim, "C": self.conditions}
        x = check.floats("x", x, "...", "num_objects", "K", "dim")
        cond = check.floats("cond", cond, "...", "C", "dim")
        if subsets is None:
            clips = x.shape[1:-3] if self.training else ()
            subsets = self.sampler(x.device, math.prod(clips))
            subsets = subsets.view(*clips, *subsets.shape[1:])
        elif self.form in _SEQUENTIAL_FORMS:
            self._check_sequences(check, subsets)
        if self.form in _SEQUENTIAL_FORMS:
            return self._sequential(x, cond, subsets)
        layers = self.weight, self.bias, self.gate_weight, self.gate_bias
        return conditional_relation(x, cond, subsets, *layers, form=self.form)

    def _check_sequences(self, check: Arguments, subsets: Tensor) -> None:
        """Each size's LSTM reads that many places, and would drop further members or read padding."""
        sizes = self.sampler.sizes
        check.integers("subsets", subsets, "...", len(sizes), "t", "k")
        if subsets.shape[-1] < max(sizes):
            raise ValueError(f"subsets must have room for {max(sizes)} members, not {subsets.shape[-1]}")
        is_member = subsets != -1
        place = torch.arange(subsets.shape[-1], device=subsets.device)
        expected = torch.stack([place < size for size in sizes])[:, None] & is_member[..., :1]
        message = f"subsets must have the sizes {sizes}, with any padding after the members"
        assert_without_waiting((is_member == expected).all(), message)

    def _sequential(self, x: Tensor, cond: Tensor, subsets: Tensor) -> Tensor:
        leading = x.shape[:-3]
        rows_per_object = x.shape[-2]
        batch = math.prod(leading)
        conditions = [each[..., None, None, :].expand_as(x) for each in cond.unbind(-2)]
        products = [x * each for each in conditions] if self.form == "sequential" else []
        joined = torch.cat([x, *products, *conditions], -1)
        joined = joined.reshape(batch, *joined.shape[-3:])
        subsets = subsets.expand(*leading, -1, -1, -1).reshape(batch, *subsets.shape[-3:])
        results = []
        for index, (size, encoder) in enumerate(zip(self.sampler.sizes, self.encoders, strict=True)):
            rows = subsets[:, index, :, :size]
            members = subset_gather(joined, rows).transpose(2, 3)  # [batch, t, K, size, fan_in]
            states = encoder(members.flatten(0, 2))[0].amax(1)
            # A size with fewer than t subsets has empty rows, which the mean leaves out.
            drawn = (rows[..., 0] >= 0).to(states.dtype)[..., None, None]
            total = (states.view(*rows.shape[:2], rows_per_object, self.dim) * drawn).sum(1)
            results.append(total / drawn.sum(1).clamp(min=1))
        return torch.stack(results, 1).view(*leading, len(results), rows_per_object, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, form={self.form}, conditions={self.conditions}"
