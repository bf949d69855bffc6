"""Imitate the calibrated engine on invented people, to foresee its error.

NumPy's noise is used here for speed. No confidential value ever reaches this module.
"""

from collections.abc import Mapping

import numpy as np

from synpmx_frames.privacy import calibrated, corrections
from synpmx_frames.privacy.declarations import Priors
from synpmx_frames.privacy.mechanisms import MedianSearch
from synpmx_frames.privacy.reading import open_confidential
from synpmx_frames.simulate import protocol
from synpmx_frames.simulate.covariates import Covariate, draw_covariates
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.model import StructuralModel
from synpmx_frames.simulate.trial import observe

N_TRIALS = 1_000
MOST_PEOPLE = 1_000  # a larger trial is imitated by this many, with epsilon scaled to match
POOL_ROWS = 40_000


def trials(
    search: MedianSearch, epsilon: float, n: int, pool: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """True and released log multipliers, with the truths spread evenly over the prior.

    People scatter normally around the truth, or as those of the `pool` with a similar truth do.
    """
    place = (np.arange(N_TRIALS) + 0.5) / N_TRIALS
    truth = search.low + place * (search.high - search.low)
    shape = (N_TRIALS, min(n, MOST_PEOPLE))
    if pool is None:
        scatter = rng.normal(0, search.spread, shape)
    else:
        nearby = place.clip(0.2, 0.8)[:, None] + rng.uniform(-0.2, 0.2, shape)
        scatter = pool[(nearby * len(pool)).astype(int).clip(max=len(pool) - 1)]
    values, trial = (truth[:, None] + scatter).ravel(), np.repeat(np.arange(N_TRIALS), shape[1])
    scores = search.scores(values, search.window(epsilon, n), trial, N_TRIALS)
    # Permute-and-flip picks as the largest score plus exponential noise does (Ding et al., 2021).
    noise = rng.exponential(shape[1] / (epsilon * n), scores.shape)
    return truth, search.candidates[(scores + noise).argmax(axis=1)]


def simulated_pools(
    model: StructuralModel,
    design: TrialDesign,
    priors: Priors,
    covariates: Mapping[str, Covariate],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Per prior, simulated people's values less their true ones, in order of the truth."""
    n = int(np.clip(POOL_ROWS // protocol.rows_each(design, model.endpoints), 500, 4_000))
    if not model.is_linear or model.is_indirect:
        n = 60 if model.ode and not model.ode.vectorised else 500
    drawn = draw_covariates(covariates, n, rng)
    cohort = rng.permutation(protocol.assign_cohorts(design, n))
    layout = protocol.lay_out(design, model.endpoints, cohort, drawn, rng)

    def study(truths: Mapping[str, np.ndarray], endpoint: str) -> corrections.Comparison:
        parameters = model.draw_parameters(drawn, n, rng)
        for correction, truth in truths.items():
            for name in corrections.corrected_parameters(model, correction):
                parameters[name] *= np.exp(truth)
        table = layout.table(observe(model, parameters, layout, rng), design.limits)
        people, _ = calibrated.read_for_model(
            open_confidential(table), model, design, priors, covariates, None
        )
        return corrections.compare(model, design, people, endpoint, is_confidential=False)

    truths = {name: rng.uniform(*prior.log_range, n) for name, prior in priors.given.items()}
    of_pk = {name: truth for name, truth in truths.items() if name != "pd"}
    values = calibrated.pk_values(study(of_pk, "cp"), priors) if of_pk else {}
    if priors.pd:
        values["pd"] = corrections.response_values(study({"pd": truths["pd"]}, "pd"))
    return {name: (values[name] - truth)[np.argsort(truth)] for name, truth in truths.items()}
