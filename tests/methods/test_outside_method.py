"""A method in another package: one file, and one entry point."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import czsl_core

METHOD = '''
from torch import nn

from czsl_core.backbones.base import POOLED
from czsl_core.methods import Registration
from czsl_core.methods.base import Encoding, Method, unit
from czsl_core.methods.prompts import make_prompts
from czsl_core.methods.settings import Count, Settings, checked


@checked
class BottleneckSettings(Settings):
    neck: Count = 4
    """The bottleneck's width."""


class Bottleneck(Method):
    def __init__(self, backbone, vocabulary, settings):
        super().__init__(backbone, vocabulary, settings)
        self.prompts = make_prompts(backbone, vocabulary, settings, learned=["pair"])
        width = backbone.embedding_width
        self.adapter = nn.Sequential(
            nn.Linear(width, settings.neck), nn.Linear(settings.neck, width)
        )

    def forward(self, features, *, maps=False):
        pooled = unit(features[POOLED])
        return Encoding({"pair": unit(pooled + 0.1 * self.adapter(pooled))}, pooled)


BOTTLENECK = Registration(Bottleneck, BottleneckSettings)
'''
PROGRAM = """
import json, sys
import czsl_core
from czsl_core.cli import main

data, out, photo = sys.argv[1:]
flags = "--method bottleneck --neck 3 --backbone tiny-siglip --word-lr 0.1 --batch-size 12"
assert main(["train", "--data", data, "--out", out, *flags.split()]) == 0
model = czsl_core.load(out)
best = model.predict(photo, vocabulary="model").pairs[0]
print(json.dumps([best.name, model.model.method.adapter[0].out_features]))
"""


@pytest.mark.slow
def test_an_installed_method_trains_and_loads(tmp_path, tiny_data):
    (tmp_path / "bottleneck.py").write_text(METHOD)
    (info := tmp_path / "bottleneck-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: bottleneck\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[czsl.methods]\nbottleneck = bottleneck:BOTTLENECK\n")
    search_path = os.pathsep.join([str(tmp_path), str(Path(czsl_core.__file__).parents[1])])
    arguments = tiny_data, tmp_path / "model", tiny_data.parent / "red-fence-0.png"
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == ["red fence", 3]

    with pytest.raises(czsl_core.UserError, match=r"no method 'bottleneck'.*install the package"):
        czsl_core.load(tmp_path / "model")
