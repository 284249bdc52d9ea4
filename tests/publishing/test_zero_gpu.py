"""The app's side of ZeroGPU, with a `spaces` whose GPU is this process's CPU."""

import importlib.util
import os
import pickle
import sys
from types import SimpleNamespace

import pytest
import torch

import czsl_core
from czsl_core.photo import Photo


@pytest.fixture
def platform():
    return SimpleNamespace(calls=0, quota=10, moved=[])


@pytest.fixture
def zero_gpu(monkeypatch, platform):
    """A fresh copy of the module, imported as it is on ZeroGPU."""

    def lend(function):
        def call(*arguments):
            platform.calls += 1
            if platform.calls > platform.quota:
                raise RuntimeError("ZeroGPU quota exceeded")
            return pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(arguments)))))

        return call

    def to(module, device, move=torch.nn.Module.to, **options):
        if device == "cuda":
            return platform.moved.append(module)
        return move(module, device, **options)

    monkeypatch.setitem(sys.modules, "spaces", SimpleNamespace(GPU=lambda duration: lend))
    monkeypatch.setattr(torch.nn.Module, "to", to)
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setenv("CZSL_DEVICE", "meta")
    spec = importlib.util.find_spec("czsl_core.ui.zero_gpu")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setattr(module, "_time_one_photo", lambda _: 1.0)
    return module


@pytest.fixture
def paths(tiny_data):
    return [tiny_data.with_name(name) for name in ("red-ladder-0.png", "blue-net-1.png")]


def scores(predictor, photos):
    return [pair.score for photo in photos for pair in predictor.predict(photo).pairs]


@pytest.mark.parametrize("settings", [{}, {"backbone": "tiny-clip", "lora_rank": 2}])
def test_one_call_replaces_the_frozen_tower(
    zero_gpu, platform, trained, paths, monkeypatch, settings
):
    predictor = czsl_core.load(trained("cams", **settings))
    backbone, expected = predictor.model.backbone, scores(predictor, paths)
    zero_gpu.enable(backbone)
    assert os.environ["CZSL_DEVICE"] == "cpu"
    assert len(platform.moved) == 1
    assert platform.moved[0] is not backbone.model

    photos = [Photo(path) for path in paths]
    zero_gpu.prepare(photos, backbone)
    monkeypatch.setitem(
        vars(backbone), "embed_patches", lambda _: pytest.fail("encoded on the CPU")
    )
    assert scores(predictor, photos) == pytest.approx(expected, abs=1e-4)
    assert platform.calls == 1


def test_quick_work_does_not_wait_for_the_gpu(zero_gpu, platform, trained, paths):
    backbone = czsl_core.load(trained("cams")).model.backbone
    zero_gpu.enable(backbone)
    zero_gpu.prepare([Photo(paths[0])], backbone)
    assert platform.calls == 0


def test_a_spent_quota_leaves_the_work_to_the_cpu(zero_gpu, platform, trained, paths, caplog):
    predictor, platform.quota = czsl_core.load(trained("cams")), 0
    zero_gpu.enable(predictor.model.backbone)

    photos = [Photo(path) for path in paths]
    zero_gpu.prepare(photos, predictor.model.backbone)
    assert scores(predictor, photos) == pytest.approx(scores(predictor, paths))
    assert "quota exceeded" in caplog.text
