"""The searches against plain all-pairs arithmetic."""

import numpy as np
import polars as pl
import pytest
from cohorts import survey
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from synpmx_frames.evaluate.metrics import copies, geometry, near_copies
from synpmx_frames.evaluate.metrics.inputs import read_tables
from synpmx_frames.evaluate.metrics.manifold import prdc_of_prefixes
from synpmx_frames.evaluate.metrics.neighbours import nearest, nearest_others


def awkward(n, seed, spread=1):
    """Gaps, ties, a constant, many levels and, with `spread`, values far outside the range."""
    rng = np.random.default_rng(seed)
    columns = {
        "wide": rng.standard_cauchy(n) * spread,
        "gappy": np.where(rng.random(n) < 0.4, np.nan, rng.normal(size=n) * spread),
        "tied": rng.integers(0, 3 * spread, n),
        "constant": 5 + (spread > 1) * rng.integers(0, 2, n) / 1000,
        "site": pl.Series(rng.integers(0, 70, n)).cast(pl.String).replace("3", None) + "s",
    }
    return pl.DataFrame(columns, nan_to_null=True)


def plain_gower(query, real, weights):
    total = 0
    for name, weight in weights.items():
        a, b = query[name].to_numpy()[:, None], real[name].to_numpy()
        if real[name].dtype == pl.String:
            total = total + weight * (a != b)
            continue
        span = np.nanmax(b) - np.nanmin(b)
        gap = np.minimum(np.abs(a - b) / span, 1) if span else a != b
        either = np.isnan(a) | np.isnan(b)
        total = total + weight * np.where(either, np.isnan(a) != np.isnan(b), gap)
    return total / sum(weights.values())


@given(st.integers(0, 999), st.sampled_from([1, 100]), st.integers(1, 4))
def test_gower_neighbours_are_exact(seed, spread, k):
    real, query = awkward(90, seed), awkward(40, seed + 1, spread)
    weights = dict(zip(real.columns, np.random.default_rng(seed).lognormal(0, 2, 5), strict=True))
    space, (ours, theirs) = geometry.gower_space(read_tables(real, query, weights=weights))
    found, everything = nearest(theirs, ours, space, k), plain_gower(query, real, weights)
    np.testing.assert_allclose(found.distance, np.sort(everything)[:, :k], atol=1e-12)
    np.testing.assert_allclose(found.distance, np.take_along_axis(everything, found.position, 1))


@pytest.mark.parametrize("levels", [2, 1000])
def test_other_neighbours_across_blocks_and_duplicates(levels):
    points = np.random.default_rng(1).integers(0, levels, (1600, 3)) / 7
    found, everything = nearest_others(points, k=3), cdist(points, points)
    np.fill_diagonal(everything, np.inf)
    np.testing.assert_allclose(found.distance, np.sort(everything)[:, :3], atol=1e-12)
    assert (found.position != np.arange(len(points))[:, None]).all()


def test_gower_across_blocks():
    real, query = awkward(1500, 1), awkward(1500, 2, spread=3)
    space, (ours, theirs) = geometry.gower_space(read_tables(real, query))
    expected = plain_gower(query, real, dict.fromkeys(real.columns, 1)).min(1)
    np.testing.assert_allclose(nearest(theirs, ours, space).distance[:, 0], expected, atol=1e-12)


def test_prdc_of_each_prefix_is_the_definition():
    real, synthetic = geometry.euclidean_space(read_tables(survey(1200, 1), survey(1900, 2)))
    sizes, real_radius = [6, 8, 700, 1900], np.sort(cdist(real, real))[:, 5]
    for size, found in zip(sizes, prdc_of_prefixes(real, synthetic, sizes, 5), strict=True):
        part = synthetic[:size]
        across, radius = cdist(part, real), np.sort(cdist(part, part))[:, [5]]
        inside = across <= real_radius
        assert found == pytest.approx(
            {
                "precision": inside.any(1).mean(),
                "recall": (across <= radius).any(0).mean(),
                "density": inside.sum(1).mean() / 5,
                "coverage": inside.any(0).mean(),
            }
        )


@pytest.mark.parametrize(("levels", "columns"), [(2, 5), (700, 3), (3, 600)])
def test_mismatches_past_what_a_byte_holds(levels, columns):
    query, real = np.random.default_rng(1).integers(-1, levels, (2, 1100, columns))
    query = query[: 1100 if columns < 100 else 60]
    expected = np.sort(cdist(query, real, "hamming") * columns)[:, :2]
    np.testing.assert_allclose(nearest(query, real, geometry.MISMATCHES, 2).distance, expected)


@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([0.01, 0.1, 0.5]))
def test_screening_misses_no_near_copy(seed, n_columns, threshold):
    real, fresh = (awkward(150, seed + side)[:, :n_columns] for side in (0, 1))
    shift = np.random.default_rng(seed).lognormal(-4, 3, 40)
    nudged = real.head(40).with_columns(pl.col("wide") + shift)
    real = pl.concat([real, real[:3], real[:1], nudged[30:]])  # twins, a triplet and near-twins
    synthetic = pl.concat([fresh, nudged[:30]])
    whole = near_copies(real, synthetic, threshold=threshold)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies, "SAMPLE_ROWS", 20)
        patch.setattr(copies, "FULL_BALL", 1)
        patch.setattr(copies, "_smooth_rate", lambda ratios, limit: 0)
        screened = near_copies(real, synthetic, threshold=threshold)
        patch.setattr(copies, "SAMPLE_ROWS", 1000)
        assert screened.to_dict() == near_copies(real, synthetic, threshold=threshold).to_dict()
    assert whole.rows and (screened.rows, screened.real_rows) == (whole.rows, whole.real_rows)
