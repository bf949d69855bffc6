"""Time pynlme for `fit_pk_peers.py`: python fit_pk_pynlme.py DATA MODEL RESULT

All subjects are predicted in one call, which is its fastest way. It is timed on the same model, but
for censoring, and on the plainest one: a diagonal omega, constant error and no covariates.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from pynlme import fit_nlme

data, model = np.genfromtxt(sys.argv[1], delimiter=",", names=True), json.loads(sys.argv[2])
start, effects = model["typical"], model["effects"]
samples, doses = data[data["EVID"] == 0], data[data["EVID"] == 1]
is_earlier = (samples["ID"][:, None] == doses["ID"]) & (samples["TIME"][:, None] > doses["TIME"])
earlier = np.argsort(~is_earlier, axis=1, kind="stable")[:, : is_earlier.sum(axis=1).max()]
amount = doses["AMT"][earlier] * np.take_along_axis(is_earlier, earlier, axis=1)
elapsed = (samples["TIME"][:, None] - doses["TIME"][earlier]) * (amount > 0)
is_infused = doses["RATE"].any()
duration = (doses["AMT"] / doses["RATE"])[earlier] if is_infused else 0 * amount


def concentration(phi, x):
    phi, width = np.atleast_2d(phi).T[:, :, None], 3 * earlier.shape[1]
    p = dict(zip(start, np.exp(phi), strict=False))
    for i, size in enumerate(phi[len(start) :]):
        p[effects[i][0]] = p[effects[i][0]] * np.exp(size * x[:, [width + i]])
    (amount, t, duration), k = np.split(x[:, :width], 3, axis=1), p["cl"] / p["v"]
    modes = [(k, 1)]
    if "q" in p:
        k21 = p["q"] / p["v2"]
        total = k + p["q"] / p["v"] + k21
        gap = np.sqrt(total**2 - 4 * k * k21)
        fast, slow = (total + gap) / 2, (total - gap) / 2
        modes = [(fast, (fast - k21) / gap), (slow, (k21 - slow) / gap)]

    def held(k):
        if is_infused:
            return (np.exp(-k * (t - duration).clip(0)) - np.exp(-k * t)) / (k * duration)
        if "ka" in p:
            return p["ka"] / (p["ka"] - k) * (np.exp(-k * t) - np.exp(-p["ka"] * t))
        return np.exp(-k * t)

    return (amount * sum(weight * held(k) for k, weight in modes) / p["v"]).sum(axis=1)


def timed(beta, **options):
    x = np.column_stack(
        [amount, elapsed, duration, *(samples[f"x{i}"] for i in range(len(effects)))]
    )
    for _ in range(2):
        began = time.process_time()
        given = (x, samples["DV"], samples["ID"], None, concentration, beta)
        fit_nlme(*given, vectorization="full", re_params_select=[*range(len(start))], **options)
    return time.process_time() - began


logs = np.log([*start.values()])
same = {"error_model": model["error"], "cov_pattern": np.ones((len(start), len(start)))}
seconds = timed(np.append(logs, [size for _, size in effects]), **same)
Path(sys.argv[3]).write_text(json.dumps({"seconds": seconds, "plainest": timed(logs)}))
