"""Our generators beside SDV's Gaussian copula, CTGAN and PAR, at everyone's default settings.

    python tests/benchmarks/generators_beside_sdv.py STUDY.csv [--ours-only]

Run it in an environment that has sdv as well as our dependencies. STUDY.csv is an event table,
with its roles under "roles" in STUDY.json. The flat tables come with statsmodels and with
scikit-learn, which has to be installed too.
Each generator is fitted to half of a table, and scored on the mean of several draws of that size.
"""

import argparse
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sdv_adapter import Sdv, metadata_of
from sklearn.datasets import load_diabetes
from statsmodels.datasets import randhie

sys.path.append(str(Path(__file__).parents[2]))
import synpmx_frames as spx
from synpmx_frames.evaluate import subject_metrics
from synpmx_frames.generate.avatar import fit_avatar
from synpmx_frames.generate.flat import TableSynthesizer

DRAWS = 5
HEADER = ["Generator", "Marginal error", "Coverage", "AUC", "DCR share", "DCR ratio", "Seconds"]

# A generator here is a function that fits a table, and returns a function that draws from a seed.


def our_flat(method):
    def fit(train):
        fitted = TableSynthesizer(method=method).fit(train)
        return lambda seed: fitted.sample(len(train), seed=seed)

    return fit


def our_events(fitter):
    def fit(train):
        fitted = fitter(train)
        return lambda seed: fitted.generate(seed=seed)

    return fit


def sdv_flat(name):
    model = Sdv(name)

    def fit(train):
        model.fit(train)
        return lambda seed: model.sample(len(train))

    return fit


def sdv_rows(name):
    """These know no subjects, so their rows are dealt out in the source's numbers and sorted."""
    fit_rows = sdv_flat(name)

    def fit(train):
        roles = train.pmx.roles
        draw, ids = fit_rows(train.drop(columns=roles.id)), train[roles.id].to_numpy()
        return lambda seed: draw(seed).assign(**{roles.id: ids}).sort_values([roles.id, roles.time])

    return fit


def sdv_par():
    from sdv.sequential import PARSynthesizer

    def fit(train):
        roles, metadata = train.pmx.roles, metadata_of(train)
        subjects = train.groupby(roles.id)
        metadata.update_column(roles.id, sdtype="id")
        metadata.set_sequence_key(roles.id)
        if subjects[roles.time].is_monotonic_increasing.all():
            metadata.set_sequence_index(roles.time)
        constant = subjects.nunique(dropna=False).max() == 1
        model = PARSynthesizer(metadata, context_columns=list(constant.index[constant]))
        model.fit({"table": train})
        return lambda seed: model.sample_sequences(subjects.ngroups)["table"]

    return fit


def compare(title, train, holdout, generators, m):
    print(f"\n{title}\n\n| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}")
    for name, fit in generators.items():
        if "SDV" not in name:
            try:
                fit(train)(0)  # SDV's imports are not timed, so ours are not either
            except spx.GenerationError as refusal:
                print(f"| {name} | Refused: {refusal} |")
                continue
        start = time.perf_counter()
        draw = fit(train)
        outputs = [draw(0)]
        seconds = time.perf_counter() - start
        outputs += [draw(seed) for seed in range(1, DRAWS)]
        print_row(name, [scores(m, train, syn, holdout) for syn in outputs], f"{seconds:.3g}")
    print_row("The other half (real)", [scores(m, train, holdout, None)], "")


def scores(m, train, syn, holdout):
    results = [m.marginal(train, syn), m.prdc(train, syn), m.discriminator_auc(train, syn)]
    share = None if holdout is None else m.dcr(train, syn, holdout).value
    return [*(result.value for result in results), share, m.dcr_ratio(train, syn).value]


def print_row(name, figures, seconds):
    means = np.array(figures, float).mean(axis=0)
    cells = ["" if np.isnan(mean) else f"{mean:.3f}" for mean in means]
    print(f"| {' | '.join([name, *cells, seconds])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--ours-only", action="store_true")
    args = parser.parse_args()
    peers = {"SDV Gaussian copula": "GaussianCopulaSynthesizer", "SDV CTGAN": "CTGANSynthesizer"}
    peers = {} if args.ours_only else peers

    flat = {method: our_flat(method) for method in ("avatar", "copula", "independent")}
    flat |= {name: sdv_flat(kind) for name, kind in peers.items()}
    events = {"avatar": our_events(fit_avatar), "pca": our_events(lambda t: t.pmx.trial_summary())}
    events |= {name: sdv_rows(kind) for name, kind in peers.items()}
    events |= {"SDV PAR": sdv_par()} if peers else {}
    warnings.simplefilter("ignore")

    tables = {
        "Diabetes": load_diabetes(as_frame=True, scaled=False).frame,
        "RAND health insurance": randhie.load_pandas().data.sample(4000, random_state=0),
    }
    for name, table in tables.items():
        table, half = table.sample(frac=1, random_state=1, ignore_index=True), len(table) // 2
        title = f"{name}: {half:,} training rows, {table.shape[1]} columns"
        compare(title, table[:half], table[half:], flat, spx.metrics)

    roles = json.loads(args.study.with_suffix(".json").read_text())["roles"]
    study = pd.read_csv(args.study, na_values=".").pmx.with_roles(**roles)
    train, holdout = study[study.pmx.roles.columns()].pmx.split(0.5, seed=1)
    title = f"{args.study.stem}: {train[roles['id']].nunique()} training subjects"
    compare(title, train.reset_index(drop=True), holdout, events, subject_metrics)


if __name__ == "__main__":
    main()
