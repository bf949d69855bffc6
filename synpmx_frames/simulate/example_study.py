"""A simulated study that stands in for real data in the documentation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.simulate import protocol
from synpmx_frames.simulate.covariates import Covariate, Effect, draw_covariates
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import Residual, StructuralModel
from synpmx_frames.simulate.trial import observe
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import chosen_seed
from synpmx_frames.table.roles import normalised

INVENTED = "invented for this example"
ARMS = ("Placebo", "50 mg", "100 mg", "200 mg")


def example(n_subjects: int = 60, *, seed: int | None = 1, library: str = "pandas") -> Frame:
    """A multiple-dose study of an invented oral drug, to try the library on.

    Placebo and three dose arms take three daily doses. `cp` (mg/L, censored at 0.02) and a
    biomarker `pd` are sampled on days 1 and 3, with missed visits and drop-out. Weight, age and
    sex affect the PK. The frame carries its roles and is marked as source data.
    """
    frames.require_library(library)
    model, design, covariates = _study()
    protocol.require_size(design, model.endpoints, n_subjects)
    rng = np.random.default_rng(chosen_seed(seed))
    drawn = draw_covariates(covariates, n_subjects, rng)
    weight = drawn["WT"] * np.where(drawn["SEX"] == "F", 0.92, 1.08)
    drawn |= {"WT": weight.round(1), "AGE": drawn["AGE"].round().cast(pl.Int64)}
    cohort = rng.permutation(protocol.assign_cohorts(design, n_subjects))
    drawn = {"ARM": pl.Series(ARMS).gather(cohort), **drawn}

    layout = protocol.lay_out(design, model.endpoints, cohort, drawn, rng)
    layout = replace(layout, time=layout.time.round(2))
    dv = observe(model, model.draw_parameters(drawn, n_subjects, rng), layout, rng)
    dv = np.where(layout.endpoint == 0, _three_figures(dv), dv.round(1))
    # Troughs are drawn some minutes before the dose that is due with them.
    is_trough = (layout.endpoint != protocol.DOSE_ROW) & np.isin(layout.time, design.times[1:])
    early = rng.uniform(0.05, 0.3, n_subjects)[layout.subject] * is_trough
    layout = replace(layout, time=(layout.time - early).round(2))
    table = layout.table(dv, design.limits).drop("OCC", "RATE", "DOSE")
    roles = normalised({"covariates": list(covariates), "strata": "ARM"})
    return frames.marked(frames.to_library(table, library), Metadata(roles))


def _three_figures(values: np.ndarray) -> np.ndarray:
    scale = 10.0 ** (2 - np.floor(np.log10(np.fmax(values, 1e-3))))
    return np.rint(values * scale) / scale


def _study() -> tuple[StructuralModel, TrialDesign, dict[str, Covariate]]:
    model = StructuralModel(
        "1cmt_oral",
        {"cl": 9, "v": 70, "ka": 1.1, "baseline": 100, "emax": -45, "ec50": 0.6},
        pd="emax",
        iiv={"cl": 0.3, "v": 0.2, "ka": 0.45, "baseline": 0.1, "ec50": 0.4},
        correlation={("cl", "v"): 0.4},
        residual={"cp": Residual(cv=0.15), "pd": Residual(cv=0.06)},
        effects=[
            Effect("cl", "WT", power=0.75, reference=70),
            Effect("v", "WT", power=1, reference=70),
            Effect("cl", "AGE", slope=-0.008, reference=45),
            Effect("cl", "SEX", multipliers={"F": 0.85}),
        ],
        source=INVENTED,
    )
    design = TrialDesign(
        dose_levels=[0, 50, 100, 200],
        n_doses=3,
        sampling={
            "cp": [[0, 0.5, 1, 2, 4, 8, 12], [0], [0, 1, 2, 4, 8, 24, 36]],
            "pd": [[0, 2, 8], [0], [0, 2, 8, 24]],
        },
        lloq=0.02,
        missed_visits=0.04,
        dropout=0.1,
        source=INVENTED,
    )
    covariates = {
        "WT": Covariate((42, 130), centre=74, sd=12, source=INVENTED),
        "AGE": Covariate((18, 80), centre=46, sd=12, source=INVENTED),
        "SEX": Covariate(levels=["F", "M"], source=INVENTED),
    }
    return model, design, covariates
