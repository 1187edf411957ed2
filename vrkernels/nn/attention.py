"""Additive attention with its own projections, after Bahdanau et al. (ICLR 2015)."""

import torch
from torch import Tensor, nn

from ..ops.additive_attention import ACTIVATIONS, additive_attention, check_slope
from ..ops.arguments import Arguments, check_choice, check_int, check_probability
from ..ops.masking import keep_rows
from .init import Device, Factory, linear, reset_children, reset_weights, xavier


def split_heads(x: Tensor, heads: int) -> Tensor:
    """`[B, N, heads * d]` as `[B, heads, N, d]`, copied once here rather than in each pass."""
    return x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(1, 2).contiguous()


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _used_keys(mask: Tensor) -> Tensor:
    return mask.any(1) if mask.dim() == 3 else mask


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
        usable = _used_keys(mask) | key.isfinite().all(-1)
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

        Returns the attended `value` (by default `key`) `[B, N, d]`, and the weights: `[B, N, S]`,
        or with several heads `[B, heads, N, S]`.
        """
        value = key if value is None else value
        if value.shape[-1] % self.heads:
            raise ValueError(f"value is {value.shape[-1]} wide, which {self.heads} heads cannot share evenly")
        if mask is not None and mask.dim() == 3:
            query = keep_rows(query, mask.any(2))  # or NaN in padding would reach Wq's gradient
        query = self.query_proj(query)
        if projected_key is None:
            projected_key = self.key_proj(key if mask is None else keep_rows(key, _used_keys(mask)))
        key = projected_key
        if self.heads > 1:
            query, key, value = (split_heads(x, self.heads) for x in (query, key, value))
        out, weights = additive_attention(
            query,
            key,
            self.weight if self.heads > 1 else self.weight[0],
            value,
            gate=gate,
            mask=mask,
            activation=self.activation,
            negative_slope=self.negative_slope,
            dropout_p=self.dropout if self.training else 0.0,
            return_weights=True,
        )
        return join_heads(out) if self.heads > 1 else out, weights

    def extra_repr(self) -> str:
        return f"heads={self.heads}, activation={self.activation!r}, dropout={self.dropout}"
