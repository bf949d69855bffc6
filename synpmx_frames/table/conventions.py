"""What CDISC and Pmetrics tables say in another way than NONMEM's."""

import numpy as np
import polars as pl

from synpmx_frames.table.recognise import is_pmetrics
from synpmx_frames.table.roles import Roles

PMETRICS_MISSING = -99
DOSE_PARAMETERS = ["DOSE", "Dose", "dose"]


def parameter_doses(data: pl.DataFrame, roles: Roles) -> np.ndarray:
    """ADPC has no AMT. Its doses are the rows whose parameter is DOSE, with the amount in AVAL."""
    found = np.zeros(data.height, bool)
    for name in () if roles.amt else roles.dvid:
        if data[name].dtype == pl.String:
            found |= data[name].is_in(DOSE_PARAMETERS).fill_null(False).to_numpy()
    return found


def as_nonmem_items(
    data: pl.DataFrame, roles: Roles, evid: np.ndarray, amt: np.ndarray, dv: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """EVID, AMT and DV as NONMEM would hold them."""
    if is_pmetrics(vars(roles)):
        dv = np.where(dv == PMETRICS_MISSING, np.nan, dv)
    if (is_dose := parameter_doses(data, roles)).any():
        evid = np.where(is_dose & (evid != 4), 1.0, evid)
        amt, dv = np.where(is_dose, dv, amt), np.where(is_dose, np.nan, dv)
    return evid, amt, dv
