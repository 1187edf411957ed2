"""An LSTM that sums up a sequence of stored features."""

from torch import Tensor

from vrkernels._torch_state import has_hooks
from vrkernels.nn.lstm import Lstm
from vrkernels.ops.dense import dense


class SummaryLstm(Lstm):
    """HCRN's summary of its clips' motion."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, batch_first=True)

    def last(self, x: Tensor) -> Tensor:
        """The final state `[B, width]` of `x [B, steps, inputs]`."""
        is_adapted = has_hooks(self) or type(self).forward is not Lstm.forward  # only a call heeds that
        if is_adapted or not x.is_cpu:
            return self(x)[0][:, -1]
        # oneDNN's LSTM repacks the weights at each call, and computes a gradient that features never need.
        ((from_input, from_state, *biases),) = self.all_weights
        projected = dense(x, from_input, biases[0] + biases[1])
        state = cell = projected.new_zeros(x.shape[0], self.hidden_size)
        for gates in projected.unbind(1):
            enter, keep, new, leave = (gates + dense(state, from_state)).chunk(4, 1)
            cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
            state = leave.sigmoid() * cell.tanh()
        return state
