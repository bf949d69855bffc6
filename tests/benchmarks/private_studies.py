"""Run the calibrated engine on two public studies, and time both engines as studies grow.

python tests/benchmarks/private_studies.py FOLDER

The folder holds nlmixr2data's theo_md.csv and warfarin.csv.
"""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from public_inputs import CP, NO_NOISE, PK_PRIOR, oral, three_arms

import synpmx_frames as spx

STUDIES = {
    "theo_md": (
        spx.StructuralModel(
            "1cmt_oral",
            {"cl": 3.1, "v": 34, "ka": 1.4},
            source="At 70 kg, from the abstracts of 'Theophylline disposition in acutely ill "
            "hospitalized patients' (cl) and 'Bioavailability and pharmacokinetics in man of "
            "orally administered theophylline' (v, and the middle of its range for ka)",
        ),
        spx.TrialDesign(
            dose_levels=[320],
            cohort_sizes=[12],
            n_doses=7,
            sampling=[[0.25, 0.5, 1, 2, 4, 7, 12], *[None] * 5, [0, 0.5, 1, 2, 4, 7, 12, 24]],
            source="the data set's description",
        ),
    ),
    "warfarin": (
        spx.StructuralModel(
            "1cmt_oral",
            {"cl": 0.15, "v": 8, "ka": 1},
            source="Nyberg et al. 2014, as given in the examples of babelmixr2",
        ),
        spx.TrialDesign(
            dose_levels=[105],
            cohort_sizes=[32],
            sampling=[2, 6, 12, 24, 36, 48, 72, 96, 120],
            source="the data set's description",
        ),
    ),
}


def clearance(source, model, design, **options):
    result = source.pmx.calibrated(model, design, PK_PRIOR, 1, **options)
    return model.typical["cl"] * result.pmx.release().values["corrections"]["pk"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", spx.PmxWarning)
    spx.enable_dp_engines()

    for name, (model, design) in STUDIES.items():
        run = partial(clearance, pd.read_csv(folder / f"{name}.csv"), model, design)
        low, middle, high = np.quantile([run() for _ in range(200)], [0.1, 0.5, 0.9])
        print(
            f"{name}: public cl {model.typical['cl']}, without noise {run(**NO_NOISE):.3g}, "
            f"at epsilon 1 {middle:.3g} (80% from {low:.3g} to {high:.3g})"
        )

    saturable = oral({"vmax": 4, "km": 0.2})
    for library in ("pandas", "polars"):
        for n in (200, 10_000, 100_000):
            design = three_arms(n)
            pmx = spx.prior(oral({"cl": 25}), design, library=library).pmx
            calls = {
                "preflight": partial(pmx.preflight, 1, model=oral(), design=design),
                "calibrated": partial(pmx.calibrated, oral(), design, PK_PRIOR, 1),
                "empirical": partial(pmx.empirical, design, CP, 1),
            }
            if n == 200:
                calls["calibrated, by ODE"] = partial(
                    pmx.calibrated, saturable, design, PK_PRIOR, 1
                )
            times = (
                f"{k} {min(repeat(call, number=1, repeat=2)):.2f} s" for k, call in calls.items()
            )
            print(f"{library}, {n:,} subjects: {', '.join(times)}")


if __name__ == "__main__":
    main()
