"""The steps that both engines share, from the first check to the synthetic frame."""

import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import numpy as np

from synpmx_frames.options import require_between, require_whole
from synpmx_frames.privacy import spending
from synpmx_frames.privacy.gate import BackendStatus
from synpmx_frames.privacy.mechanisms import Budget, MedianSearch
from synpmx_frames.privacy.people import People
from synpmx_frames.privacy.reading import Confidential
from synpmx_frames.privacy.release import Release, release_of
from synpmx_frames.simulate.design import TrialDesign
from synpmx_frames.simulate.protocol import require_size
from synpmx_frames.table.provenance import chosen_seed
from synpmx_frames.version import __version__

EPSILON_RANGE = (1e-6, 1e6)
PLAUSIBLE_NOISE = 4  # noise scales


def checked_epsilon(epsilon: float) -> float:
    require_between("epsilon", epsilon, *EPSILON_RANGE)
    return float(epsilon)


def require_output_options(
    design: TrialDesign,
    endpoints: Sequence[str],
    n_subjects: int | None,
    seed: int | None,
    n_datasets: int,
) -> None:
    """Refuse now what generation would refuse after the budget was spent."""
    require_size(design, endpoints, 1 if n_subjects is None else n_subjects)
    require_whole("n_datasets", n_datasets)
    chosen_seed(seed)


def make_release(
    engine: str,
    source: Confidential,
    status: BackendStatus,
    epsilon: float,
    public_inputs: Mapping[str, Any],
    assumptions: Sequence[str],
    ask: Callable[[Budget], Mapping[str, Any]],
) -> Release:
    """Enter the release in the ledger, then let `ask` put its queries."""
    release_id, time = secrets.token_hex(8), datetime.now(UTC).isoformat(timespec="seconds")
    budget = Budget(epsilon, is_private=status.production)
    if budget.is_private:
        spending.record(release_id, time, engine, epsilon, source.fingerprint())
    with np.errstate(all="ignore"):  # whatever the caller has set, no value may raise or warn
        values = ask(budget)
    unit = (
        "Rows that share a value of the person column are one person's."
        if source.roles.person
        else "Each ID is a different person, and no two people share one. "
        "Someone with k IDs is protected at k times epsilon."
    )
    return release_of(
        id=release_id,
        time=time,
        engine=engine,
        version=__version__,
        formal_dp=budget.is_private,
        backend=status.backend,
        backend_version=status.version,
        epsilon=epsilon,
        spent=math.fsum(query["epsilon"] for query in budget.queries),
        queries=budget.queries,
        inputs=public_inputs,
        values=values,
        assumptions=[unit, *assumptions],
    )


@contextmanager
def keeping(release: Release) -> Iterator[None]:
    """Keep the release through a failed generation, an interrupt, or a warning made an error."""
    try:
        yield
    except BaseException as error:
        error.release = release  # type: ignore[attr-defined]
        error.add_note("The epsilon was spent. The release is kept as this error's .release.")
        raise


def working_size(noisy_count: int, noise_scale: float, planned: int | None) -> int:
    """The planned size, unless the noisy count rules it out."""
    if planned and abs(noisy_count - planned) <= PLAUSIBLE_NOISE * noise_scale:
        return planned
    return max(noisy_count, 1)


def released_shares(counts: Sequence[int], noise_scale: float, public: np.ndarray) -> list[float]:
    """Noisy counts as proportions, leaning on the public ones as far as the noise warrants."""
    weights = np.clip(counts, 0, None) + (noise_scale + 1e-9) * public / public.sum()
    return (weights / weights.sum()).tolist()


def ask_covariates(budget: Budget, people: People, size: int, share: float) -> dict[str, Any]:
    """Per covariate, the fields of its `Covariate` that the data replaces."""
    released: dict[str, Any] = {}
    for name, declared in people.declared.items():
        query, values = f"covariate {name}", people.baseline[name]
        each = share / len(people.declared)
        if declared.range:
            low, high = declared.range
            search = MedianSearch(low, high, (high - low) / 6)
            released[name] = {"centre": budget.median(query, values.to_numpy(), search, size, each)}
        else:
            public = np.array(declared.probabilities)
            counts = budget.histogram(query, values.fill_null(-1).to_numpy(), len(public), each)
            shares = released_shares(counts, budget.noise_scale(each), public)
            released[name] = {"probabilities": shares}
    return released
