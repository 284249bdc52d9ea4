import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from czsl_core.cli import main
from czsl_core.data.loading import load_dataset
from czsl_core.methods.presets import make_settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")

COLOURS = {
    "blue": (30, 60, 230),
    "green": (40, 200, 60),
    "red": (230, 40, 30),
    "yellow": (240, 220, 40),
}
_Y, _X = np.mgrid[:32, :32]
PATTERNS = {
    "board": (_X // 4 + _Y // 4) % 2 == 0,
    "fence": _X % 8 < 4,
    "ladder": _Y % 8 < 4,
    "net": (_X + _Y) % 2 == 0,
}
UNSEEN = {
    "val": {("blue", "board"), ("green", "fence")},
    "test": {("red", "ladder"), ("yellow", "net")},
}

# Every setting that a test's outcome depends on, so that retuning a preset changes no test.
TINY_SETTINGS = {
    "backbone": "tiny-siglip",
    "precision": "fp32",
    "epochs": 4,
    "batch_size": 12,
    "least_steps": 0,
    "optimizer": "adamw",
    "lr": 5e-3,
    "word_lr": 0.1,
    "lora_lr": 5e-3,
    "weight_decay": 0.01,
    "halve_every": 0,
    "averaging": 0.0,
    "label_smoothing": 0.0,
    "augment": "none",
    "patch_dropout": 0.0,
    "words": "offsets",
    "templates": ("a photo of",),
    "word_dropout": 0.0,
    "blocks": 2,
    "lora_rank": 0,
    "lora_targets": "attention",
    "lora_dropout": 0.0,
    "width": 16,
    "residual": True,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "fusion": "log-product",
    "primitive_weight": 0.5,
    "latents": 4,
    "heads": 2,
    "space_heads": 2,
    "space_expansion": 2,
    "beta": 0.5,
    "primitive_loss": 0.5,
    "alpha": 0.5,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own cache."""
    os.environ["CZSL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real photos and pair lists, which is not distributed."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the real photos are not here")
    return folder


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """The manifest of 4 colours x 4 patterns: 12 seen pairs, 60 + 18 + 18 photos of 32 x 32."""
    folder, random = tmp_path_factory.mktemp("tiny"), np.random.RandomState(0)
    rows = ["image,attribute,object,split"]
    for attribute, colour in COLOURS.items():
        for object_, pattern in PATTERNS.items():
            held_out = [split for split in UNSEEN if (attribute, object_) in UNSEEN[split]]
            for number, split in enumerate(held_out * 3 or ["train"] * 5 + ["val", "test"]):
                # Colour above and pattern below: even random weights can tell the two apart.
                pixels = np.where(_Y[..., None] < 16, colour, 40 + 175 * pattern[..., None])
                pixels = pixels + random.normal(0, 12, pixels.shape)
                name = f"{attribute}-{object_}-{number}.png"
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
                rows.append(f"{name},{attribute},{object_},{split}")
    (folder / "tiny.csv").write_text("\n".join(rows))
    return folder / "tiny.csv"


@pytest.fixture(scope="session")
def tiny_dataset(tiny_data):
    return load_dataset(tiny_data)


@pytest.fixture(scope="session")
def tiny_settings():
    """`tiny_settings("cams", lora_rank=2)`: settings that learn `tiny_data` in a second."""
    return lambda method="cams", **overrides: make_settings(method, **TINY_SETTINGS | overrides)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tiny_dataset, tiny_settings):
    """`trained("cds", backbone="tiny-clip")`: a checkpoint's folder. Copy it before changing it."""
    from czsl_core.training.trainer import train

    @cache
    def folder_for(chosen):
        folder = tmp_path_factory.mktemp("run") / f"tiny-{chosen.method}"
        train(tiny_dataset, chosen, folder)
        return folder

    return lambda method="cams", **overrides: folder_for(tiny_settings(method, **overrides))


@pytest.fixture
def czsl(capsys):
    """Run the command line in this process: `czsl("predict", photo).out`, `.err` and `.status`."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
