import pytest
import torch

from czsl_core.runtime import device


@pytest.mark.parametrize("has_kernels", [True, False])
def test_a_gpu_is_chosen_only_if_torch_can_run_on_it(monkeypatch, caplog, has_kernels):
    def ones(*_, **__):
        if not has_kernels:
            raise RuntimeError("CUDA error: no kernel image is available\nAdvice for programmers")
        return torch.tensor([1.0])

    monkeypatch.delenv("CZSL_DEVICE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    device._runs_torch.cache_clear()
    chosen = {device.pick_device().type for _ in range(2)}
    device._runs_torch.cache_clear()
    assert chosen == {"cuda" if has_kernels else "cpu"}
    assert caplog.text.count("(CUDA error: no kernel image is available)") == int(not has_kernels)


@pytest.mark.parametrize("name", ["cuda:99", "gpu"])
def test_a_device_that_cannot_be_used_gives_a_message(czsl, tiny_data, monkeypatch, name):
    monkeypatch.setenv("CZSL_DEVICE", name)
    result = czsl("predict", tiny_data.parent, "--model", "zero-shot", "--backbone", "tiny-siglip")
    assert result.status == 1 and f"The device '{name}' cannot be used" in result.err
