import re
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..nn import LOGUnit
from ..nn.init import xavier
from .layout import Layout, Part, linear_layout, stacked_layout, unused, use_released_layout

_CELL = "unit.cells.0"
_WORDS = "lang_binding.words2nodes"
_LINEAR_LAYERS = {
    "control.control_input.0": "unit.control.shared",
    "control.concat": "unit.control.join",
    "adj_matrix.concat": f"{_CELL}.graph.join",
    "adj_matrix.kproj": f"{_CELL}.graph.objects",
    "adj_matrix.mproj": f"{_CELL}.graph.memory",
    "lang_binding.concat": f"{_CELL}.queries.join",
    "lang_binding.kproj": f"{_CELL}.queries.objects",
    "lang_binding.mproj": f"{_CELL}.queries.memory",
    f"{_WORDS}.words_embedding_proj": f"{_CELL}.binding.gate_hidden",
    f"{_WORDS}.words_embedding_proj_2": f"{_CELL}.binding.gate",
    f"{_WORDS}.updated_obj_feat_proj": f"{_CELL}.binding.update",
    f"{_WORDS}.weighted_sum_emb_proj": "unused",
    "memory_update.linear": f"{_CELL}.memory",
}
_TENSORS = {
    "initial_memory": Part("unit.initial_memory"),
    "control.attn_head_1.weight": Part("unit.control.heads", (0, slice(0, 1))),
    "control.attn_head_2.weight": Part("unit.control.heads", (0, slice(1, 2))),
    "adj_matrix.rank_1_outer.weight": Part(f"{_CELL}.factor.weight"),
    f"{_WORDS}.words_embedding_proj_alpha.weight": Part(f"{_CELL}.binding.attention.key_proj.weight"),
    f"{_WORDS}.current_obj_feat_proj_alpha.weight": Part(f"{_CELL}.binding.attention.query_proj.weight"),
    f"{_WORDS}.attn_weight.weight": Part(f"{_CELL}.binding.attention.weight"),
    "rep_refinement.attn.weight": Part(f"{_CELL}.readout.weight"),
    "rep_refinement.GCN.gcn_block.weight": Part(f"{_CELL}.gcn.w1", transposed=True),
    "rep_refinement.GCN.gcn_block.bias": Part(f"{_CELL}.gcn.b1"),
    "rep_refinement.GCN.linear.weight": Part(f"{_CELL}.gcn.w2"),
}
# Each of these feeds a softmax, which cancels its bias.
_SOFTMAX_LAYERS = (
    "control.attn_head_1",
    "control.attn_head_2",
    "adj_matrix.rank_1_outer",
    "rep_refinement.attn",
)


def adopt_release(cfg: Any, unit: nn.Module, name: str) -> tuple[nn.ParameterDict, Layout]:
    """For the owner of a released `LOGUnit` called `name`: its `unused` weights, and the layout of both."""
    if not cfg.train.control_input_unshared:
        raise ValueError("cfg.train.control_input_unshared must be true, as in the release")
    if cfg.train.weight_init != "xavier_uniform":
        raise ValueError(f"cfg.train.weight_init must be 'xavier_uniform', not {cfg.train.weight_init!r}")
    # Column-major, so that the released (in, out) matrix is a contiguous view of it.
    w1, (steps, dim) = unit.get_parameter("cells.0.gcn.w1"), unit.get_parameter("control.step_bias").shape
    w1.data = w1.data.mT
    layout = dict(_TENSORS)
    for released, ours in _LINEAR_LAYERS.items():
        layout |= linear_layout(released, ours)
    for step in range(steps):
        stacks = "unit.control.step_weight", "unit.control.step_bias"
        layout |= stacked_layout(f"control.control_input_u.{step}", *stacks, step)
    for index, layer in enumerate(_SOFTMAX_LAYERS):
        layout[f"{layer}.bias"] = Part("unused.softmax_biases", index)
    spare = {
        "weight": xavier(dim, dim),
        "bias": torch.zeros(dim),
        "softmax_biases": torch.zeros(len(_SOFTMAX_LAYERS), 1),
    }
    renamed = {key: part._replace(key=re.sub(r"^unit", name, part.key)) for key, part in layout.items()}
    return nn.ParameterDict({key: unused(tensor) for key, tensor in spare.items()}), renamed


def attention_arrays(word_attention: Tensor, factor: Tensor, binding: Tensor) -> dict[str, np.ndarray]:
    tensors = {
        "ctrl_head_1": word_attention[:, :, 0],
        "ctrl_head_2": word_attention[:, :, 1],
        "visual_obj_adj": factor @ factor.mT,
        "ling_vis_binding": binding,
    }
    return {name: tensor.detach().float().cpu().numpy() for name, tensor in tensors.items()}


class LOGUnits(nn.Module):
    """`LOGUnits` of `thaolmk54/LOGNet-VQA`, on any device and with a mask for padded objects."""

    def __init__(self, cfg: Any, module_dim: int = 512, max_step: int = 4) -> None:
        super().__init__()
        self.cfg, self.module_dim, self.max_step = cfg, module_dim, max_step
        self.attentions: dict[str, np.ndarray] = {}
        self.unit = LOGUnit(module_dim, max_step, form="released")
        self.unused, layout = adopt_release(cfg, self.unit, "unit")
        use_released_layout(self, layout)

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
