from torch import Tensor, nn

from ..ops.additive_attention import additive_attention
from ..ops.arguments import check_int
from ..ops.masking import keep_rows
from .init import linear, xavier


class AdditiveAttention(nn.Module):
    """Attention with scores `weight · tanh(Wq query + Wk key)`."""

    def __init__(self, dim: int, *, key_dim: int | None = None, hidden: int | None = None) -> None:
        super().__init__()
        dim = check_int("dim", dim, 1)
        key_dim = dim if key_dim is None else check_int("key_dim", key_dim, 1)
        hidden = dim if hidden is None else check_int("hidden", hidden, 1)
        self.query_proj = linear(dim, hidden, bias=False)
        self.key_proj = linear(key_dim, hidden, bias=False)
        self.weight = xavier(1, hidden)

    def project_key(self, key: Tensor, mask: Tensor | None = None) -> Tensor:
        """For `projected_key`, when many calls attend to the same keys."""
        return self.key_proj(keep_rows(key, mask))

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
        """Returns the attended `value` (by default `key`) `[B, N, d]` and the weights `[B, N, S]`."""
        return additive_attention(
            self.query_proj(query),
            self.project_key(key, mask) if projected_key is None else projected_key,
            self.weight[0],
            key if value is None else value,
            gate=gate,
            mask=mask,
            return_weights=True,
        )
