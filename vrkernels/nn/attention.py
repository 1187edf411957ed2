"""Additive attention with its own projections, after Bahdanau et al. (ICLR 2015)."""

import torch
from torch import Tensor, nn

from ..ops.additive_attention import additive_attention
from ..ops.arguments import Arguments, check_choice, check_int, check_probability, check_slope, check_tensor
from ..ops.attention_step import MOST_PROJECTED, Inputs, attention_step, takes_step_kernel
from ..ops.dense import size_or
from ..ops.masking import keep_rows
from ..ops.pairwise import ACTIVATIONS
from .init import Device, Factory, is_plain, linear, reset_children, reset_weights, xavier


def view_heads(x: Tensor, heads: int) -> Tensor:
    """`[B, N, heads * d]` as `[B, heads, N, d]`."""
    return x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(1, 2)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """`view_heads`, copied once here rather than in each pass."""
    return view_heads(x, heads).contiguous()


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _check_shared(name: str, tensor: Tensor, batch: int, device: torch.device, *sizes: int | None) -> None:
    """It has that batch size or 1, and then these sizes, where None is any.

    `Arguments` would take as long as a step of decoding.
    """
    check_tensor(name, tensor)
    shape = tensor.shape
    fits = len(shape) == len(sizes) + 1 and (shape[0] == batch or shape[0] == 1)
    for axis, size in enumerate(sizes, 1):
        fits = fits and (size is None or shape[axis] == size)
    if not fits:
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise ValueError(f"{name} must be [B={batch} or 1, {wanted}], not {list(shape)}")
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the other inputs are on {device}")


def _check_mask(mask: Tensor, batch: int, device: torch.device, queries: int | None, keys: int) -> None:
    check_tensor("mask", mask)
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must be a bool tensor (True keeps), not {mask.dtype}")
    _check_shared("mask", mask, batch, device, *((queries, keys) if mask.dim() > 2 else (keys,)))


def _keys_in_use(mask: Tensor, key: Tensor) -> Tensor:
    """`[1 or B, S]`. A key that all samples share is in use if any of them attends to it."""
    used = mask.any(1) if mask.dim() == 3 else mask
    return used.any(0, keepdim=True) if key.shape[0] == 1 else used


class AdditiveAttention(nn.Module):
    """Attention with scores `weight · activation(Wq query + Wk key)`.

    Args:
        dim: the width of a query.
        key_dim: the width of a key; by default `dim`.
        hidden: the hidden units of one head; by default `dim // heads`.
        heads: each weighs its own slice of the values, and the slices are joined again.
        activation, negative_slope: as in `vrkernels.additive_attention`.
        dropout: on the weights, in training.
        device, dtype: of the parameters.
    """

    # For modules that were pickled without these options.
    heads: int = 1
    activation: str = "tanh"
    negative_slope: float = 0.2
    dropout: float = 0.0

    def __init__(
        self,
        dim: int,
        *,
        key_dim: int | None = None,
        hidden: int | None = None,
        heads: int = 1,
        activation: str = "tanh",
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        check_choice("activation", activation, ACTIVATIONS)
        self.activation = activation
        self.negative_slope = check_slope(negative_slope)
        self.dropout = check_probability("dropout", dropout)
        self.heads = check_int("heads", heads, 1)
        dim = check_int("dim", dim, 1)
        key_dim = dim if key_dim is None else check_int("key_dim", key_dim, 1)
        hidden = max(dim // self.heads, 1) if hidden is None else check_int("hidden", hidden, 1)
        self.query_proj = linear(dim, self.heads * hidden, bias=False, **factory)
        self.key_proj = linear(key_dim, self.heads * hidden, bias=False, **factory)
        self.weight = xavier(self.heads, hidden, **factory)

    def reset_parameters(self) -> None:
        reset_children(self)
        reset_weights(self.weight)

    def project_key(self, key: Tensor, mask: Tensor | None = None) -> Tensor:
        """For `projected_key`, when many calls attend to the same keys. Each may have its own mask.

        This `mask` only keeps padding that is not finite out of the projection's gradient.
        """
        if mask is None:
            return self.key_proj(key)
        key = Arguments("key", key).floats("key", key, "B", "S", "key_dim")  # autocast may overflow it
        check_tensor("mask", mask)
        batch = mask.shape[0] if key.shape[0] == 1 and mask.dim() else key.shape[0]
        _check_mask(mask, batch, key.device, None, key.shape[1])
        usable = _keys_in_use(mask, key) | key.isfinite().all(-1)
        return self.key_proj(keep_rows(key, usable)).masked_fill(~usable[..., None], torch.nan)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor | None = None,
        *,
        gate: Tensor | None = None,
        mask: Tensor | None = None,
        projected_key: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Attend from `query [B, N, dim]` to `key [B, S, key_dim]`, with a `mask` of `[B, S]` or `[B, N, S]`.

        `key`, `value`, `gate`, `mask` and `projected_key` may each have a batch of 1, which serves all
        samples, as for the beams of a search.

        Returns the attended `value` (by default `key`) `[B, N, d]`, and the weights: `[B, N, S]`,
        or with several heads `[B, heads, N, S]`.
        """
        value = key if value is None else value
        query_proj, weight = self.query_proj, self.weight  # looked up once, as a step is short
        self._check(query_proj, weight, query, key, value, gate, mask, projected_key)
        if mask is not None and mask.dim() == 3:
            query = keep_rows(query, mask.any(2))  # or NaN in padding would reach Wq's gradient
        if projected_key is None:
            key = self.key_proj(key if mask is None else keep_rows(key, _keys_in_use(mask, key)))
        else:
            key = projected_key
        dropout_p = self.dropout if self.training else 0.0
        if gate is None and not dropout_p and takes_step_kernel(query, key, weight, value):
            return self._step(query_proj, weight, query, key, value, mask)

        query = query_proj(query)
        B, N, _ = query.shape
        # Beams that share their keys are taken as the queries of one sample, so that no key is repeated.
        shares_keys = B != 1 and all(x is None or x.shape[0] == 1 for x in (key, value, gate))
        if not shares_keys:
            return self._attend(query, key, value, gate, mask, dropout_p)
        if mask is not None and (mask.dim() == 3 or mask.shape[0] != 1):
            pairs = mask if mask.dim() == 3 else mask[:, None]
            mask = pairs.expand(B, N, -1).flatten(0, 1)[None]
        out, weights = self._attend(query.flatten(0, 1)[None], key, value, gate, mask, dropout_p)
        return out[0].unflatten(0, (B, N)), weights[0].unflatten(-2, (B, N)).movedim(-3, 0)

    def _check(
        self, query_proj: nn.Module, weight: Tensor, query: Tensor, key: Tensor, value: Tensor,
        gate: Tensor | None, mask: Tensor | None, projected_key: Tensor | None,
    ) -> None:  # fmt: skip
        check_tensor("query", query)
        dim = getattr(query_proj, "in_features", None)  # an adapter may not tell
        if query.dim() != 3 or (dim is not None and query.shape[2] != dim):
            raise ValueError(f"query must be [B, N, {dim or 'dim'}], not {list(query.shape)}")
        B, N, _ = query.shape
        device = query.device
        _check_shared("key", key, B, device, None, None)
        S = key.shape[1]
        if value is not key:
            _check_shared("value", value, B, device, S, None)
        if value.shape[2] % self.heads:
            raise ValueError(f"value is {value.shape[2]} wide, which {self.heads} heads cannot share evenly")
        if gate is not None:
            _check_shared("gate", gate, B, device, S)
        if mask is not None:
            _check_mask(mask, B, device, N, S)
        if projected_key is not None:
            _check_shared("projected_key", projected_key, B, device, S, weight.numel())

    def _step(
        self, layer: nn.Linear, weight: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The kernel also projects a few queries, which saves autograd several nodes a step."""
        query_weight = None
        if size_or(query.shape[0], MOST_PROJECTED + 1) <= MOST_PROJECTED and is_plain(layer):
            query_weight = layer.weight
        if query_weight is None or query_weight.dtype != query.dtype or layer.bias is not None:
            query, query_weight = layer(query), None
        slope = self.negative_slope if self.activation == "leaky_relu" else 0.0
        relu = self.activation != "tanh"
        out, weights = attention_step(Inputs(query, query_weight, key, weight, value, mask, relu, slope))
        return out, weights

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, gate: Tensor | None, mask: Tensor | None,
        dropout_p: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Keys and values go in as views, so that backward keeps one copy for all steps of a decoder."""

        def for_all(x: Tensor) -> Tensor:
            return x if x.shape[0] == query.shape[0] else x.expand(query.shape[0], *x.shape[1:])

        key, value = for_all(key), for_all(value)
        if self.heads > 1:
            query = split_heads(query, self.heads)
            key, value = view_heads(key, self.heads), view_heads(value, self.heads)
        out, weights = additive_attention(
            query,
            key,
            self.weight if self.heads > 1 else self.weight[0],
            value,
            gate=None if gate is None else for_all(gate),
            mask=None if mask is None else for_all(mask),
            activation=self.activation,
            negative_slope=self.negative_slope,
            dropout_p=dropout_p,
            return_weights=True,
        )
        return join_heads(out) if self.heads > 1 else out, weights

    def extra_repr(self) -> str:
        return f"heads={self.heads}, activation={self.activation!r}, dropout={self.dropout}"
