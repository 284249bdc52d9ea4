"""Taking the top of many scores."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from czsl_core.ranking import _highest


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(1, 15))
def test_the_top_is_that_of_a_whole_sort_with_ties_in_order(values, count):
    expected = sorted(range(len(values)), key=lambda at: -values[at])[:count]
    assert _highest(np.array(values, dtype=np.float32), count).tolist() == expected
