"""Small event tables for the tests of rules, wrangling and files."""

import polars as pl
from hypothesis import strategies as st

from synpmx_frames.table.frames import to_polars


def table(text):
    """A table typed as aligned text, with `.` for missing."""
    lines = ("\t".join(line.split()) for line in text.strip().splitlines())
    return pl.read_csv("\n".join(lines).encode(), separator="\t", null_values=".")


def cells(frame, *columns):
    """Plain lists of a frame's values, whatever its library: one list, or one tuple per row."""
    data = to_polars(frame, columns or None)
    return data.to_series().to_list() if len(columns) == 1 else data.rows()


@st.composite
def studies(draw):
    """Valid tables, rich in ties, repeats, steady states and resets."""
    rows = []
    for subject in range(1, draw(st.integers(1, 3)) + 1):
        time = 0
        for _ in range(draw(st.integers(1, 14))):
            time += draw(st.sampled_from([0, 0.1, 6, 12, 12, 12]))
            evid = draw(st.sampled_from([0, 0, 0, 1, 1, 1, 1, 2, 3, 4]))
            if evid == 4 and draw(st.booleans()):
                time = 0
            amt = addl = ss = ii = 0
            if evid in (1, 4):
                amt, addl = draw(st.sampled_from([(50, 0), (100, 0), (100, 0), (100, 3)]))
                ss = draw(st.sampled_from([0, 0, 0, 1]))
                ii = draw(st.sampled_from([6, 12])) if addl or ss else 0
            dv = draw(st.floats(-1e6, 1e6)) if evid == 0 else None
            rows.append((subject, float(time), dv, amt, evid, int(evid != 0), addl, ii, ss))
    names = ["ID", "TIME", "DV", "AMT", "EVID", "MDV", "ADDL", "II", "SS"]
    return pl.DataFrame(rows, names, orient="row", schema_overrides={"DV": pl.Float64})
