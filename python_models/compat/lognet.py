from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vrkernels.compat.layout import use_released_layout
from vrkernels.compat.log_units import adopt_release, attention_arrays
from vrkernels.ops.arguments import check_int

from ..data.vocabulary import Tokens
from ..image import ImageConfig, ImageModel, ImageSchema
from ..image.batches import ImageBatch
from .layouts import same_layout, text_layout

_UNIT = "model.backbone.unit"
_MODULES = {
    "input_unit.object_feat_proj": "objects.appearance",
    "input_unit.spatial_feat_proj": "objects.place",
    "input_unit.object_spatial_cat": "objects.join",
    "output_unit.question_proj": "question",
    "output_unit.classifier": "classifier",
}


class LOGNet(nn.Module):
    """`LOGNet` of `thaolmk54/LOGNet-VQA`, on any device, at any width, and for questions in any order."""

    def __init__(
        self, cfg: Any, img_size: int, max_step: int, vocab: Mapping[str, Sized], *, module_dim: int = 512
    ) -> None:
        super().__init__()
        words, answers = ([""] * len(vocab[f"{kind}_token_to_idx"]) for kind in ("question", "answer"))
        config = ImageConfig(form="released", dim=module_dim, hops=max_step, mask_padding=False)
        self.model = ImageModel(config, ImageSchema(words, answers, check_int("img_size", img_size, 1)))
        self.unused, unit_layout = adopt_release(cfg, self.get_submodule(_UNIT), _UNIT)
        layout = text_layout("input_unit", "model.text")
        layout |= {f"log_units.{key}": part for key, part in unit_layout.items()}
        for released, ours in _MODULES.items():
            layout |= same_layout(released, f"model.{ours}", self)
        use_released_layout(self, layout)

    def forward(
        self,
        question: Tensor,
        question_len: Tensor,
        object_feat: Tensor,
        spatial_feat: Tensor,
        vis: bool = False,
        *,
        object_mask: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, np.ndarray]]:
        """The logits and, with `vis`, the attention of `vrkernels.compat.LOGUnits`."""
        asked = Tokens(question, torch.as_tensor(question_len, device=question.device))
        out = self.model(ImageBatch(asked, object_feat, spatial_feat, object_mask))
        steps = out.reasoning
        heads = steps.word_attention.unflatten(1, (-1, 2))
        return out.logits, attention_arrays(heads, steps.adjacency_factor, steps.binding) if vis else {}
