"""The time that `synthesize_study` takes on simulated SDTM studies of growing size."""

import sys
import time
import warnings
from pathlib import Path

import synpmx_frames as spx

sys.path.insert(0, str(Path(__file__).parents[1]))
from sdtm_study import sdtm_study

if __name__ == "__main__":
    warnings.simplefilter("ignore", spx.PmxWarning)
    spx.synthesize_study(sdtm_study(40), seed=1)  # loads what is imported on first use
    for n in (300, 3_000, 30_000):
        tables, start = sdtm_study(n), time.process_time()
        spx.synthesize_study(tables, seed=1)
        rows = sum(table.height for table in tables.values())
        print(f"{n:,} subjects, {rows:,} rows: {time.process_time() - start:.1f} s")
