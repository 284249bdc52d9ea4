import pytest
import torch

from czsl_core.backbones import load_backbone
from czsl_core.methods import method_class
from czsl_core.training.loop import Loop


@pytest.fixture
def loop(tiny_dataset, tiny_settings):
    """A training loop over the tiny dataset, before its first step."""

    def make(method, dtype=torch.float32, **overrides):
        settings = tiny_settings(method, **overrides)
        backbone = load_backbone(settings.backbone, "cpu")
        torch.manual_seed(0)
        made = method_class(method)(backbone, tiny_dataset.vocabulary, settings)
        return Loop(made, tiny_dataset.split("train"), dtype)

    return make
