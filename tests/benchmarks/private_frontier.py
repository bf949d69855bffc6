"""The calibrated engine's error against its targets, with real noise and a new cohort per trial.

python tests/benchmarks/private_frontier.py [--trials 2000] [--whole]

A person's value depends on nobody else, so the values of many cohorts are computed together and
only the queries run once per trial. `--whole` calls `calibrated()` for every trial instead.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1]))

from public_inputs import FOURFOLD, PK_PRIOR, fold, oral, three_arms

import synpmx_frames as spx
from synpmx_frames.privacy import calibrated, corrections
from synpmx_frames.privacy.engine import working_size
from synpmx_frames.privacy.mechanisms import Budget
from synpmx_frames.privacy.reading import open_confidential
from synpmx_frames.simulate import protocol
from synpmx_frames.simulate.trial import observe

# Per size and epsilon: R synpmx's published median fold error, and half of its excess over 1.
PUBLISHED = {6: (2.3, 1.7), 20: (1.6, 1.3), 60: (1.4, 1.1), 300: (1.08, 1.06)}
EPSILONS = (0.25, 1)
BOTH = spx.Priors(pk=FOURFOLD, volume=FOURFOLD)
MODEL, RNG = oral(), np.random.default_rng()


def cohorts(design, truths, volume=1, unsampled=0):
    """One table with a cohort for each true clearance multiplier."""
    n = design.planned_size
    arm = np.tile(protocol.assign_cohorts(design, n), len(truths))
    layout = protocol.lay_out(design, ["cp"], arm, {}, RNG)
    parameters = MODEL.draw_parameters({}, len(arm), RNG)
    parameters["cl"] *= np.repeat(truths, n)
    parameters["v"] *= volume
    table = layout.table(observe(MODEL, parameters, layout, RNG), design.limits)
    is_sampled = (RNG.random(len(arm)) >= unsampled)[layout.subject]
    return table.filter(pl.Series(is_sampled) | (pl.col("EVID") == 1))


def released_by_parts(table, design, priors, epsilon):
    people, _ = calibrated.read_for_model(open_confidential(table), MODEL, design, priors, {}, None)
    values = calibrated.pk_values(corrections.compare(MODEL, design, people, "cp"), priors)["pk"]
    for_count, for_each, _ = calibrated.shares(priors, has_covariates=False, is_planned=True)
    search, n = calibrated.search_for(priors, "pk", MODEL), design.planned_size
    for cohort in values.reshape(-1, n):
        budget = Budget(epsilon)
        [count] = budget.histogram("count", np.zeros(n, int), 1, for_count)
        size = working_size(count, budget.noise_scale(for_count), n)
        yield np.exp(budget.median("pk", cohort, search, size, for_each))


def released_whole(table, design, priors, epsilon):
    for _, cohort in table.group_by((pl.col("ID") - 1) // design.planned_size, maintain_order=True):
        result = cohort.pmx.calibrated(MODEL, design, priors, epsilon, n_subjects=1)
        yield result.pmx.release().values["corrections"]["pk"]


def errors(arguments, design, epsilon, truth=None, priors=PK_PRIOR, **options):
    """The median and 90th percentile of the fold error. No `truth` is any within the prior."""
    anywhere = np.exp(RNG.uniform(*FOURFOLD.log_range, arguments.trials))
    truths = anywhere if truth is None else np.full(arguments.trials, truth)
    run, released = released_whole if arguments.whole else released_by_parts, []
    for part in np.array_split(truths, 1 + len(truths) * design.planned_size // 50_000):
        released += run(cohorts(design, part, **options), design, priors, epsilon)
    return np.quantile(fold(released, truths), [0.5, 0.9])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--whole", action="store_true")
    arguments, misses = parser.parse_args(), 0
    warnings.simplefilter("ignore", spx.PmxWarning)
    spx.enable_dp_engines()

    print("    N epsilon  R published  target  truth 2.5    any  any, p90")
    for n, published in PUBLISHED.items():
        for epsilon, theirs in zip(EPSILONS, published, strict=True):
            (fixed, _), (free, tail) = (
                errors(arguments, three_arms(n), epsilon, t) for t in (2.5, None)
            )
            misses += max(fixed, free) > (target := (1 + theirs) / 2)
            print(
                f"{n:5} {epsilon:7} {theirs:12} {target:7.2f} {fixed:10.3f} {free:6.3f} {tail:9.2f}"
            )

    print("N 60, epsilon 1, truth 2.5; target 1.08")
    for label, lloq, unsampled in (("LLOQ 0.05", 0.05, 0), ("30% unsampled", None, 0.3)):
        median, _ = errors(arguments, three_arms(60, lloq=lloq), 1, 2.5, unsampled=unsampled)
        misses += median > 1.08
        print(f"  {label}: {median:.3f}")

    print("N 60, truth 0.4, wrong public volume: clearance error without and with a volume prior")
    for epsilon in EPSILONS:
        for volume in (0.5, 1, 2):
            one, two = (
                errors(arguments, three_arms(60), epsilon, 0.4, priors, volume=volume)[0]
                for priors in (PK_PRIOR, BOTH)
            )
            print(f"  epsilon {epsilon}, true volume x{volume}: {one:.3f} {two:.3f}")
    sys.exit(f"{misses} targets missed" if misses else 0)


if __name__ == "__main__":
    main()
