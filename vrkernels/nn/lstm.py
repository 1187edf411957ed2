from typing import Any

import torch
from torch import Tensor, nn

from ..backends import bfloat16


class Lstm(nn.LSTM):
    """`nn.LSTM` on padded sequences, safe under bfloat16 autocast.

    Whichever dtype autocast is given, it runs cuDNN's LSTM in float16. Its results would then clash with
    their bfloat16 neighbours, and small gradients would vanish, as bfloat16 training scales no loss. So
    this one computes in its weights' dtype, and rounds the states at the end. The exception is an x86 CPU
    that multiplies bfloat16, where oneDNN has an LSTM in that dtype.
    """

    def forward(self, input: Tensor, hx: Any = None) -> Any:  # type: ignore[override]
        device = input.device.type
        autocasts = not input.is_meta and torch.is_autocast_enabled(device)
        if not autocasts or torch.get_autocast_dtype(device) != torch.bfloat16:
            return super().forward(input, hx)
        is_narrow = input.is_cpu and self.hidden_size >= bfloat16.LEAST_WIDTH and bfloat16.has_fast_lstm()
        dtype = torch.bfloat16 if is_narrow else next(self.parameters()).dtype
        start = None if hx is None else (hx[0].to(dtype), hx[1].to(dtype))
        with torch.autocast(device, torch.bfloat16, enabled=is_narrow):
            states, (hidden, cell) = super().forward(input.to(dtype), start)
        return states.bfloat16(), (hidden.bfloat16(), cell.bfloat16())
