"""Released keys of the layers that HCRN and LOGNet share."""

from torch import nn

from vrkernels.compat.layout import Layout, Part

_LSTM_TENSORS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")


def same_layout(released: str, ours: str, children: dict[str, str], owner: nn.Module) -> Layout:
    """For modules whose own keys are the release's. `children` gives our name for each released one."""
    return {
        f"{released}.{their_name}.{key}": Part(f"{ours}.{our_name}.{key}")
        for their_name, our_name in children.items()
        for key in owner.get_submodule(f"{ours}.{our_name}").state_dict()
    }


def text_layout(released: str, ours: str) -> Layout:
    """The release has one bidirectional LSTM, where we have one for each direction."""
    layout = {f"{released}.encoder_embed.weight": Part(f"{ours}.embedding.weight")}
    for way, ending in (("onward", ""), ("backward", "_reverse")):
        layout |= {
            f"{released}.encoder.{name}{ending}": Part(f"{ours}.lstm.{way}.{name}") for name in _LSTM_TENSORS
        }
    return layout
