import pytest
import torch

from czsl_core.backbones import load_backbone
from czsl_core.methods import method_class


@pytest.fixture
def build(tiny_dataset, tiny_settings):
    """An untrained method. `perturbed` moves it off the zeros that hide half its paths."""

    def make(method, *, perturbed=False, **overrides):
        settings = tiny_settings(method, **overrides)
        torch.manual_seed(0)
        backbone = load_backbone(settings.backbone, "cpu")
        made = method_class(method)(backbone, tiny_dataset.vocabulary, settings)
        if settings.lora_rank:
            made.tower.start_training()
        for parameter in made.parameters():
            if perturbed and parameter.requires_grad:
                parameter.data += 0.1 * torch.randn_like(parameter)
        return made

    return make


@pytest.fixture
def batch():
    """The encoding, the tables and the targets of five random photos."""

    def make(method):
        words = method.vocabulary
        pairs = sorted(words.seen)
        items = {
            "pair": pairs,
            "attribute": [(word,) for word in words.attributes],
            "object": [(word,) for word in words.objects],
        }
        rows = [0, 4, 7, 11, 4]
        targets = {
            "pair": torch.tensor(rows),
            "attribute": torch.tensor([words.attribute_index[pairs[row][0]] for row in rows]),
            "object": torch.tensor([words.object_index[pairs[row][1]] for row in rows]),
        }
        pixels = torch.randn(5, 3, 32, 32, generator=torch.Generator().manual_seed(1))
        encoding = method(method.backbone.lower(pixels, method.reads), maps=True)
        return encoding, {kind: method.prompts(kind, items[kind]) for kind in method.kinds}, targets

    return make
