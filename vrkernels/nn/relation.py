import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..ops.arguments import Arguments, check_choice, check_int
from ..ops.conditional_relation import FORMS, conditional_relation
from ..ops.subset_pool import subset_gather
from .init import xavier, zeros
from .lstm import Lstm
from .subsets import SubsetSampler

_SEQUENTIAL_FORMS = ("sequential", "sequential-additive")


class ConditionalRelation(nn.Module):
    """A CRN unit: relations among subsets of objects, under one or more conditions.

    Args:
        dim: width of objects, conditions and results.
        num_objects: n.
        sizes: subset sizes. The default is n - 1 down to 2, or just n for one or two objects.
        t: subsets drawn for each size.
        form: `additive`, `multiplicative`, or `sequential`, which runs a bidirectional LSTM over
            `[x; x * cond; cond]` along a subset's members and keeps the maximum over them.
            `sequential-additive` runs it over `[x; cond]`.
        conditions: C; two give the dual variant of any form, and none an unconditioned unit.
        gated: multiply by a sigmoid gate (not in the sequential form).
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
    ) -> None:
        super().__init__()
        check_choice("form", form, (*FORMS, *_SEQUENTIAL_FORMS))
        self.dim = check_int("dim", dim, 1)
        self.form = form
        self.conditions = check_int("conditions", conditions, 0)
        n = check_int("num_objects", num_objects, 1)
        if sizes is None:
            sizes = range(n - 1, 1, -1) if n > 2 else [n]
        self.sampler = SubsetSampler(n, sizes, t)
        S = len(self.sampler.sizes)
        fan_in = (1 + conditions * (1 if form.endswith("additive") else 2)) * dim
        if form in _SEQUENTIAL_FORMS:
            if gated or dim % 2:
                raise ValueError("the sequential form needs an even dim, and cannot be gated")
            self.encoders = nn.ModuleList(
                Lstm(fan_in, dim // 2, batch_first=True, bidirectional=True) for _ in range(S)
            )
            return
        self.weight = xavier(S, dim, fan_in)
        self.bias = zeros(S, dim)
        self.gate_weight = xavier(S, dim, fan_in) if gated else None
        self.gate_bias = zeros(S, dim) if gated else None

    def forward(self, x: Tensor, cond: Tensor, subsets: Tensor | None = None) -> Tensor:
        """`x [..., n, K, dim]` and `cond [..., C, dim]` give `[..., sizes, K, dim]`.

        The first leading axis is the batch, which shares its subsets. Along any others (clips,
        say), each entry draws its own in training. `subsets` replaces the draw.
        """
        check = Arguments("x", x)
        check.sizes |= {"num_objects": self.sampler.n, "dim": self.dim, "C": self.conditions}
        x = check.floats("x", x, "...", "num_objects", "K", "dim")
        cond = check.floats("cond", cond, "...", "C", "dim")
        if subsets is None:
            clips = x.shape[1:-3] if self.training else ()
            subsets = self.sampler(x.device, math.prod(clips))
            subsets = subsets.view(*clips, *subsets.shape[1:])
        if self.form in _SEQUENTIAL_FORMS:
            return self._sequential(x, cond, subsets)
        layers = self.weight, self.bias, self.gate_weight, self.gate_bias
        return conditional_relation(x, cond, subsets, *layers, form=self.form)

    def _sequential(self, x: Tensor, cond: Tensor, subsets: Tensor) -> Tensor:
        lead = x.shape[:-3]
        K = x.shape[-2]
        batch = math.prod(lead)
        conds = [c[..., None, None, :].expand_as(x) for c in cond.unbind(-2)]
        products = [x * c for c in conds] if self.form == "sequential" else []
        joined = torch.cat([x, *products, *conds], -1)
        joined = joined.reshape(batch, *joined.shape[-3:])
        subsets = subsets.expand(*lead, -1, -1, -1).reshape(batch, *subsets.shape[-3:])
        results = []
        for s, (size, encoder) in enumerate(zip(self.sampler.sizes, self.encoders, strict=True)):
            rows = subsets[:, s, :, :size]
            members = subset_gather(joined, rows).transpose(2, 3)  # [batch, t, K, size, fan_in]
            states = encoder(members.flatten(0, 2))[0].amax(1)
            drawn = (rows[..., 0] >= 0).to(states.dtype)[..., None, None]
            total = (states.view(*rows.shape[:2], K, self.dim) * drawn).sum(1)
            results.append(total / drawn.sum(1).clamp(min=1))
        return torch.stack(results, 1).view(*lead, len(results), K, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, form={self.form}, conditions={self.conditions}"
