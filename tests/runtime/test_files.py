import numpy as np
import pytest
import safetensors.numpy

from czsl_core.runtime.files import read_checked, write_checked

TENSORS = safetensors.numpy.save({"weights": np.arange(4, dtype=np.float32)})


def test_a_checked_file_is_still_a_safetensors_file(tmp_path):
    write_checked(tmp_path / "state", TENSORS)
    assert safetensors.numpy.load(read_checked(tmp_path / "state"))["weights"][3] == 3


def test_a_file_from_before_checksums_is_read(tmp_path):
    (tmp_path / "state").write_bytes(TENSORS)
    assert read_checked(tmp_path / "state") == TENSORS


@pytest.mark.parametrize(("old", "new"), [(b"weights", b"weighty"), (b"@@", b"A@"), (b"{", b"\0")])
def test_damage_that_keeps_the_length_is_noticed(tmp_path, old, new):
    path = tmp_path / "state"
    write_checked(path, TENSORS)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError):
        read_checked(path)
