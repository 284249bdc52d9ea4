import pytest
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch.testing import assert_close

from czsl_core.runtime.tensor_files import read_checked, write_checked

TENSORS = {"weights": torch.arange(4.0), "step": torch.tensor(7), "none": torch.zeros(0, 3)}


def test_a_checked_file_is_still_a_safetensors_file(tmp_path):
    write_checked(tmp_path / "state", TENSORS)
    assert_close(read_checked(tmp_path / "state"), TENSORS)
    assert_close(safetensors.torch.load_file(tmp_path / "state"), TENSORS)


@pytest.mark.parametrize("metadata", [None, {"sha256": "0" * 64}], ids=["format 1", "format 2"])
def test_the_state_of_an_earlier_format_is_read(tmp_path, metadata):
    safetensors.torch.save_file(TENSORS, tmp_path / "state", metadata)
    assert_close(read_checked(tmp_path / "state"), TENSORS)


@pytest.mark.parametrize(
    ("old", "new"), [(b"weights", b"weighty"), (b"@@", b"A@"), (b"F32", b"I32"), (b"{", b"\0")]
)
def test_damage_that_keeps_the_length_is_noticed(tmp_path, old, new):
    path = tmp_path / "state"
    write_checked(path, TENSORS)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises((ValueError, SafetensorError)):
        read_checked(path)
