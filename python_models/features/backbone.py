"""A pretrained image model, as the maker of feature maps."""

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch import Tensor

from ..core.errors import InputError
from .pretrained import from_pretrained, refuse_kinds

_PICTURES_A_CALL = 32
_UNSUPPORTED = {
    "vit_mae": "ViT-MAE hides and shuffles a picture's patches; name a plain ViT, such as a fine-tuned MAE",
    "timm_wrapper": "a timm model's processor always crops the picture; name its twin in transformers",
}


class Backbone:
    """`crops` leaves pictures to the model's processor, which cuts their edges off as for ImageNet."""

    def __init__(self, name: str, stage: int, device: torch.device, crops: bool = False) -> None:
        self.name = name
        self.stage = stage
        self.device = device
        self.crops = crops
        refuse_kinds(name, "backbone", _UNSUPPORTED)
        self.processor = from_pretrained(transformers.AutoProcessor, name)
        self.model = from_pretrained(transformers.AutoModel, name).float().to(device).eval()
        if self.model.main_input_name != "pixel_values":
            raise InputError(f"the backbone {name} is not a model of images alone, as ResNet or ViT is")
        # Processors state their size in several ways, so a picture is passed through to find it.
        sample = self.processor(images=Image.new("RGB", (64, 64)), return_tensors="pt")
        height, width = sample["pixel_values"].shape[-2:]
        self.size = width, height
        ramp = np.asarray(Image.radial_gradient("L").convert("RGB"))[None]
        if not np.allclose(self(ramp, 2), self(ramp, 2), rtol=1e-2, atol=1e-3, equal_nan=True):
            raise InputError(f"the backbone {name} is not supported: its features of a picture are random")

    def _inputs(self, pictures: np.ndarray) -> transformers.BatchFeature:
        if self.crops:
            return self.processor(images=list(pictures), return_tensors="pt")
        whole = [Image.fromarray(picture).resize(self.size, Image.Resampling.BICUBIC) for picture in pictures]
        return self.processor(images=whole, do_resize=False, do_center_crop=False, return_tensors="pt")

    def _maps(self, pictures: np.ndarray) -> Tensor:
        output = self.model(**self._inputs(pictures).to(self.device), output_hidden_states=bool(self.stage))
        if self.stage and self.stage >= len(output.hidden_states):
            raise InputError(f"{self.name} has {len(output.hidden_states) - 1} stages; lower --stage")
        states = output.hidden_states[self.stage] if self.stage else output.last_hidden_state
        if states.dim() == 3:  # a transformer's patches, after its class tokens
            side = int(states.shape[1] ** 0.5)
            return states[:, -(side**2) :].mT.unflatten(2, (side, side))
        return states

    @torch.no_grad()
    def __call__(self, pictures: np.ndarray, side: int = 0) -> np.ndarray:
        """From uint8 `[pictures, height, width, 3]` to `[pictures, channels]`, then `side, side` if not 0."""
        found = []
        for first in range(0, len(pictures), _PICTURES_A_CALL):
            maps = self._maps(pictures[first : first + _PICTURES_A_CALL]).float()
            found.append(F.adaptive_avg_pool2d(maps, side) if side else maps.mean((2, 3)))
        return torch.cat(found).cpu().numpy()
