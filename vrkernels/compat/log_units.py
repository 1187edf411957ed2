"""A drop-in for the released LOGNet's reasoning steps, and where their weights live in `LOGUnit`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..nn import LOGUnit
from ..nn.init import Device, Factory, xavier
from .layout import Layout, Part, linear_layout, stacked_layout, unused
from .released import ReleasedModule

_SOFTMAX_LAYERS = 4  # the two heads, the adjacency's factor and the readout


def _before_softmax(released: str, weight: Part, number: int) -> Layout:
    """The softmax that follows such a layer cancels its bias."""
    return {f"{released}.weight": weight, f"{released}.bias": Part("unused.softmax_biases", number)}


def _control_layout(control: str, steps: int) -> Layout:
    layout: Layout = {}
    for head in range(2):
        weight = Part(f"{control}.heads", (0, slice(head, head + 1)))
        layout |= _before_softmax(f"control.attn_head_{head + 1}", weight, head)
    layout |= linear_layout("control.control_input.0", f"{control}.shared")
    for step in range(steps):
        stacks = f"{control}.step_weight", f"{control}.step_bias"
        layout |= stacked_layout(f"control.control_input_u.{step}", *stacks, step)
    return layout | linear_layout("control.concat", f"{control}.join")


def _modulation_layout(released: str, ours: str) -> Layout:
    return {
        **linear_layout(f"{released}.concat", f"{ours}.join"),
        **linear_layout(f"{released}.kproj", f"{ours}.objects"),
        **linear_layout(f"{released}.mproj", f"{ours}.memory"),
    }


def _binding_layout(released: str, ours: str) -> Layout:
    return {
        **linear_layout(f"{released}.words_embedding_proj", f"{ours}.gate_hidden"),
        **linear_layout(f"{released}.words_embedding_proj_2", f"{ours}.gate"),
        f"{released}.words_embedding_proj_alpha.weight": Part(f"{ours}.attention.key_proj.weight"),
        f"{released}.current_obj_feat_proj_alpha.weight": Part(f"{ours}.attention.query_proj.weight"),
        f"{released}.attn_weight.weight": Part(f"{ours}.attention.weight"),
        **linear_layout(f"{released}.updated_obj_feat_proj", f"{ours}.update"),
        **linear_layout(f"{released}.weighted_sum_emb_proj", "unused"),
    }


def _unit_layout(unit: str, steps: int) -> Layout:
    cell = f"{unit}.cells.0"
    return {
        "initial_memory": Part(f"{unit}.initial_memory"),
        **_control_layout(f"{unit}.control", steps),
        **_modulation_layout("adj_matrix", f"{cell}.graph"),
        **_before_softmax("adj_matrix.rank_1_outer", Part(f"{cell}.factor.weight"), 2),
        **_modulation_layout("lang_binding", f"{cell}.queries"),
        **_binding_layout("lang_binding.words2nodes", f"{cell}.binding"),
        **_before_softmax("rep_refinement.attn", Part(f"{cell}.readout.weight"), 3),
        "rep_refinement.GCN.gcn_block.weight": Part(f"{cell}.gcn.w1", transposed=True),
        "rep_refinement.GCN.gcn_block.bias": Part(f"{cell}.gcn.b1"),
        "rep_refinement.GCN.linear.weight": Part(f"{cell}.gcn.w2"),
        **linear_layout("memory_update.linear", f"{cell}.memory"),
    }


def adopt_release(cfg: Any, unit: nn.Module, name: str) -> tuple[nn.ParameterDict, Layout]:
    """Fits a `LOGUnit`, which its owner holds under `name`, to the release.

    Returns the weights that the owner must hold as `unused`, and the layout of those and the unit's.
    """
    if not cfg.train.control_input_unshared:
        raise ValueError("cfg.train.control_input_unshared must be true, as in the release")
    if cfg.train.weight_init != "xavier_uniform":
        raise ValueError(f"cfg.train.weight_init must be 'xavier_uniform', not {cfg.train.weight_init!r}")
    # Column-major, so that the released (in, out) matrix is a contiguous view of it.
    w1 = unit.get_parameter("cells.0.gcn.w1")
    w1.data = w1.data.mT
    steps, dim = unit.get_parameter("control.step_bias").shape
    factory = Factory(device=w1.device, dtype=w1.dtype)
    spare = {
        "weight": xavier(dim, dim, **factory),
        "bias": torch.zeros(dim, **factory),
        "softmax_biases": torch.zeros(_SOFTMAX_LAYERS, 1, **factory),
    }
    return nn.ParameterDict({key: unused(tensor) for key, tensor in spare.items()}), _unit_layout(name, steps)


def attention_arrays(word_attention: Tensor, factor: Tensor, binding: Tensor) -> dict[str, np.ndarray]:
    """Under the names that the release's `vis=True` gives them."""
    tensors = {
        "ctrl_head_1": word_attention[:, :, 0],
        "ctrl_head_2": word_attention[:, :, 1],
        "visual_obj_adj": factor @ factor.mT,
        "ling_vis_binding": binding,
    }
    return {name: tensor.detach().float().cpu().numpy() for name, tensor in tensors.items()}


class LOGUnits(ReleasedModule):
    """The reasoning steps of `thaolmk54/LOGNet-VQA`, on any device and with a mask for padded objects.

    Args:
        cfg: the release's configuration, with `train.control_input_unshared` true and
            `train.weight_init` `xavier_uniform`.
        module_dim: the width of words, objects and the memory.
        max_step: steps of reasoning.
        device, dtype: of the parameters.
    """

    def __init__(
        self,
        cfg: Any,
        module_dim: int = 512,
        max_step: int = 4,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.cfg = cfg
        self.module_dim = module_dim
        self.max_step = max_step
        self.attentions: dict[str, np.ndarray] = {}
        self.unit = LOGUnit(module_dim, max_step, form="released", **factory)
        self.unused, layout = adopt_release(cfg, self.unit, "unit")
        self.use_released_layout(layout)

    def forward(
        self,
        context: Tensor,
        question: Tensor,
        object_spatial_feat: Tensor,
        question_lengths: Tensor,
        vis: bool = False,
        *,
        object_mask: Tensor | None = None,
    ) -> Tensor:
        """Returns the last memory `[B, d]`. With `vis`, `attentions` then holds NumPy arrays."""
        lengths = torch.as_tensor(question_lengths, device=context.device)
        if lengths.shape != context.shape[:1]:
            raise ValueError(f"question_lengths must be [{len(context)}], not {list(lengths.shape)}")
        word_mask = torch.arange(context.shape[1], device=context.device) < lengths[:, None]
        out = self.unit(context, question, object_spatial_feat, word_mask=word_mask, object_mask=object_mask)
        if vis:
            self.attentions = attention_arrays(out.word_attention, out.factor, out.binding)
        return out.memory
