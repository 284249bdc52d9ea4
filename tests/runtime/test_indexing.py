"""Choosing columns without a copy."""

import numpy as np
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from czsl_core.runtime.indexing import selection


@given(st.lists(st.integers(0, 3), max_size=5))
@example([0, 1])
@example([1, 2])
def test_a_selection_takes_exactly_its_positions(positions):
    values, chosen = torch.tensor([10, 11, 12, 13]), np.array(positions, dtype=np.int64)
    assert values[selection(chosen, values.device)].tolist() == [10 + at for at in positions]


def test_all_the_positions_in_order_are_not_copied():
    values = torch.zeros(4)
    assert values[selection(np.arange(4), values.device)].data_ptr() == values.data_ptr()
