import pytest
import torch
from torch import nn

from python_models.core.tokens import padded
from python_models.image import ImageConfig, ImageModel, ImageSchema
from python_models.image.inputs import ImageBatch
from python_models.video import Hcrn, HcrnConfig, VideoSchema
from python_models.video.inputs import VideoBatch

SMALL = {"dim": 8, "word_dim": 4}
WORDS = list("abcde")
QUESTIONS = padded([[2, 3, 4], [4]])


def hcrn():
    schema = VideoSchema(WORDS, [], "choice", (4, 4, 3), (4, 3))
    options = padded([[2], [3, 4], [4], []]).grouped(2, 2)
    offered = torch.tensor([[True, True], [True, False]])
    batch = VideoBatch(QUESTIONS, options, torch.randn(2, 4, 4, 3), torch.randn(2, 4, 3), None, offered)
    return Hcrn(HcrnConfig(**SMALL), schema), batch


def lognet():
    real = torch.tensor([[True, True, True], [True, False, False]])
    batch = ImageBatch(QUESTIONS, torch.randn(2, 3, 5), torch.rand(2, 3, 7), real)
    return ImageModel(ImageConfig(**SMALL, hops=2, layers=1), ImageSchema(WORDS, list("xy"), 5)), batch


@pytest.mark.parametrize("build", [hcrn, lognet])
@pytest.mark.slow
def test_all_that_follows_the_lstms_compiles_as_one_graph(build):
    model, batch = build()
    graphs = []

    def record_weights(graph, inputs):
        graphs.append({name for name, weight in model.named_parameters() if any(weight is x for x in inputs)})
        return graph

    torch.compiler.reset()
    torch.manual_seed(0)
    found = torch.compile(model, backend=record_weights)(batch)
    torch.manual_seed(0)
    torch.testing.assert_close(found, model(batch))

    lstms = tuple(f"{name}." for name, module in model.named_modules() if isinstance(module, nn.LSTM))
    others = {name for name, _ in model.named_parameters() if not name.startswith(lstms)}
    assert graphs[-1] == others - {"text.embedding.weight"}
    assert {"text.embedding.weight"} in graphs
