"""Store one of each thing that a later version must open, in the folder given.

Run it at each release.
"""

import pickle
import sys
from pathlib import Path

import synpmx_frames as spx

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
spx.enable_dp_engines()

typical = {"cl": 5, "v": 70, "ka": 1, "baseline": 100, "emax": -40, "ec50": 0.6}
allometry = spx.Effect("cl", "WT", power=0.75, reference=70)
model = spx.StructuralModel("1cmt_oral", typical, pd="emax", effects=[allometry], source="label")
design = spx.TrialDesign(dose_levels=[0, 100], sampling=[1, 4, 12], lloq=0.02, source="protocol")
fourfold = spx.Prior((0.25, 4), source="scaling")
priors = spx.Priors(pk=fourfold, pd=fourfold, volume=fourfold)
endpoints = {"cp": spx.Endpoint((0.01, 9)), "pd": spx.Endpoint((0, 200), log=False, by_arm=True)}
covariates = {
    "WT": spx.Covariate((40, 130), source="protocol"),
    "SEX": spx.Covariate(levels=["F", "M"], source="protocol"),
}
options = {"epsilon": 4, "covariates": covariates, "n_subjects": 2, "seed": 1}

study = spx.example(200, library="polars")
private = {
    "calibrated": study.pmx.calibrated(model, design, priors, **options),
    "empirical": study.pmx.empirical(design, endpoints, **options),
}
for engine, frame in private.items():
    frame.pmx.release().save(folder / f"{engine}.json")
    frame.pmx.write(folder / f"{engine}.parquet")

for library in ("pandas", "polars"):
    small = spx.example(8, library=library).pmx.with_roles(
        cens=None, endpoint_types={"pd": "continuous"}
    )
    avatar = small.pmx.avatar(n_subjects=2, seed=1)
    avatar.pmx.write(folder / f"avatar_{library}.parquet")
    (folder / f"avatar_{library}.pickle").write_bytes(pickle.dumps(avatar))
