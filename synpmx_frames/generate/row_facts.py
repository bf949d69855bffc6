"""What planned rows summarise of the source's rows, beside their times."""

import numpy as np
import polars as pl

from synpmx_frames.generate import encode
from synpmx_frames.generate.endpoints.series import Series
from synpmx_frames.generate.protocol.fitting import RowFacts
from synpmx_frames.table import ragged
from synpmx_frames.table.study import Study


def row_facts(
    study: Study,
    cells: pl.DataFrame,
    series: list[Series],
    is_measurement: np.ndarray,
    is_blank: np.ndarray,
    drawn: list[str],
) -> RowFacts:
    events, roles = study.events, study.roles
    endpoint = np.full(study.data.height, -1)
    for code, own in reversed(list(enumerate(series))):
        if own.column is None:
            # A value on a dose row, as simulators write one, is taken for the first endpoint's.
            endpoint[events.is_endpoint(own.name) | (is_measurement & ~events.is_sample)] = code
    run = ragged.codes_of(events.subject, events.period)
    falls = (events.time < ragged.previous(events.time)) & ~ragged.opens(run)
    is_by_block = len(np.unique(events.subject[falls])) > events.n_subjects / 2
    opens_occasion = np.zeros(len(run), bool)
    if roles.occasion:
        opens_occasion[events.order] = ragged.opens(
            ragged.codes_of(study.data[roles.occasion])[events.order]
        )
        opens_occasion[events.order[ragged.opens(events.subject[events.order])]] = False
    filled = {}
    for name in drawn:
        if name in study.data and study.data[name].has_nulls():
            is_filled = study.data[name].is_not_null().to_numpy()
            filled[name] = np.where(
                (np.bincount(events.subject, is_filled) > 0)[events.subject], is_filled, np.nan
            )
    excess = (
        np.round(study.values("tad") - encode.position_of(events), 6) if roles.tad else np.zeros(0)
    )
    return RowFacts(
        cells,
        endpoint,
        is_blank,
        ragged.running_sum(falls.astype(int), run) * is_by_block,
        excess,
        opens_occasion,
        filled,
    )
