"""Tiny pretrained models, pictures and videos."""

import av
import numpy as np
import torch
import transformers
from PIL import Image

from tests.support import zoo

RAMP = np.linspace(0, 255, 24 * 32).reshape(24, 32).round().astype(np.uint8)
# No turn or mirroring of it is like another.
SCENE = np.dstack([RAMP, RAMP[::-1], np.tile(np.arange(32, dtype=np.uint8) * 8, (24, 1))])


def backbone(folder):
    """With a head that is never used, and a processor that crops, as ResNet-50 has."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    settings = {"image_processor_type": "ConvNextImageProcessor", "size": 32, "crop_pct": 0.6}
    zoo.write(folder / "preprocessor_config.json", settings)
    return folder


def detector(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.YolosConfig(
        **sizes, image_size=[32, 32], num_detection_tokens=4, initializer_range=0.5
    )
    transformers.YolosForObjectDetection(config).save_pretrained(folder)
    settings = {"image_processor_type": "YolosImageProcessor", "size": {"height": 32, "width": 32}}
    zoo.write(folder / "preprocessor_config.json", settings)
    return folder


def picture(path, pixels=SCENE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)
    return path


def film(path, frames=(SCENE,) * 4, codec="png", title="holiday"):
    """Lossless, unless another codec is named."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format="mov") as container:
        container.metadata["title"] = title
        stream = container.add_stream(codec, 10, height=len(frames[0]), width=len(frames[0][0]))
        stream.pix_fmt = "rgb24" if codec == "png" else "yuv420p"
        stream.gop_size = 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return path


def overwrite(path, place, new):
    old = path.read_bytes()
    path.write_bytes(old[:place] + new + old[place + len(new) :])
    return path
