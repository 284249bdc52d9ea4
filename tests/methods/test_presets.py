"""The paper presets, where the released code settles what the paper leaves open."""

import torch
from torch.testing import assert_close

from czsl_core.backbones import load_backbone
from czsl_core.methods.presets import make_settings
from czsl_core.methods.upper_blocks import UpperBlocks
from czsl_core.training.optimization import make_schedule


def test_the_papers_lora_adds_a_tenth_of_its_product_to_the_attention_and_the_mlp():
    settings = make_settings("cams", "ut-zappos", blocks=1, lora_rank=2)
    tower = UpperBlocks(load_backbone("tiny-clip", "cpu"), settings, keep_tokens=True)
    tower.start_training()
    layers = {name: m for name, m in tower.named_modules() if hasattr(m, "lora_A")}
    assert sum(".mlp." in name for name in layers) == 2 and len(layers) == 6
    for layer in layers.values():
        for matrix in (layer.lora_A, layer.lora_B):
            torch.nn.init.ones_(matrix["default"].weight)

    tower.freeze()

    for name, layer in layers.items():
        assert_close(tower.get_submodule(name).weight, layer.base_layer.weight + 0.1 * 2)


def test_csp_keeps_its_own_rate_for_all_of_its_epochs():
    settings = make_settings("csp", "mit-states")
    optimizer = torch.optim.Adam([torch.zeros(1)], settings.word_lr)
    schedule = make_schedule(optimizer, settings, steps_per_epoch=1)
    for _ in range(settings.epochs):
        optimizer.step()
        schedule.step()
    assert (schedule.last_epoch, schedule.get_last_lr()) == (20, [5e-5])
