"""Dates keep their order, and what is worked out from them stays whole."""

from datetime import datetime

import numpy as np
import polars as pl

import synpmx_frames as spx

col = pl.col


def dates(**days):
    """Columns whose names end in DT are dates, and the others date-times."""
    hours = pl.DataFrame({name: 24 * values for name, values in days.items()}, nan_to_null=True)
    table = hours.select(
        (datetime(2020, 1, 1) + pl.duration(hours=col(name).cast(int))).alias(name) for name in days
    )
    return table.with_columns(col("^.*DT$").dt.date())


def test_two_wrong_dates_do_not_switch_an_order_off():
    rng, n = np.random.default_rng(1), 250
    start = rng.integers(0, 600, n)
    end = start + rng.exponential(20, n).astype(int)
    end[:2] = start[:2] - 4
    made = spx.synthesize_table(dates(STARTDT=start, ENDDT=end), 3000, seed=1)
    assert (made["ENDDT"] >= made["STARTDT"]).all()


def test_a_day_that_is_held_to_a_date_time_passes_no_hours_on():
    rng, n = np.random.default_rng(2), 250
    screened = rng.integers(0, 600, n)
    start = screened + rng.integers(2, 30, n)
    last = start + rng.exponential(40, n).astype(int) + rng.integers(8, 18, n) / 24
    source = dates(SCRDT=screened, LASTDTM=last, STARTDT=np.where(screened % 5, start, np.nan))
    end_of_day = col("STARTDT").cast(pl.Datetime) + pl.duration(seconds=86_399)
    made = spx.synthesize_table(source.with_columns(STARTDTM=end_of_day), 3000, seed=1)
    assert (made["STARTDT"] == made["LASTDTM"].dt.date()).sum() > 30
    assert made.select((col("STARTDTM") == end_of_day).all()).item()
