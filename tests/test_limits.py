import oversized
import pytest

import synpmx_frames as spx


@pytest.mark.parametrize("case", oversized.CASES, ids=lambda case: case.__name__)
def test_input_past_a_limit_is_refused_with_the_limit(case, tmp_path):
    call = case(tmp_path)
    with pytest.raises(spx.LimitError, match=r"(limit of|up to) \d"):
        call()
