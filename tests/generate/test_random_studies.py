import pytest
from random_studies import random_study, scrambled_study

import synpmx_frames as spx
from synpmx_frames.schema.findings import broken_rules
from synpmx_frames.table.study import open_study

# Only event rows, with a changing weight; and a whole-number copy of a dose that is drawn.
ONCE_FAILED = (1137, 1331)


@pytest.mark.filterwarnings("ignore::synpmx_frames.PmxWarning")
@pytest.mark.parametrize("seed", [*range(24), *ONCE_FAILED])
def test_any_study_gives_a_sound_table_or_a_clear_refusal(seed):
    source = (scrambled_study if seed % 4 == 0 else random_study)(seed)
    try:
        synthetic = (source.pmx.pca if seed % 3 == 0 else source.pmx.avatar)(seed=1)
    except spx.PmxError as refusal:
        assert "pool more subjects" in str(refusal).lower()
        return
    assert synthetic.schema == source.schema
    assert synthetic["ID"].n_unique() == source["ID"].n_unique()
    assert set(synthetic["ID"]).isdisjoint(source["ID"])
    assert broken_rules(open_study(synthetic)) <= broken_rules(open_study(source))
