import polars as pl
import pytest
from trials import as_polars, rows

import synpmx_frames as spx


@pytest.fixture
def cohort(make):
    def build(roles=None, **columns):
        n = len(next(iter(columns.values())))
        table = make({"ID": list(range(n)), "TIME": [0] * n, "DV": [1.5] * n, **columns})
        return table.pmx.with_roles(**roles or {"covariates": list(columns)})

    return build


def test_levels_of_both_tables_rarest_first(cohort):
    source = cohort(RACE=["a", "a", "b", "", None], WT=[1, 2, 3, 4, 5])
    result = source.pmx.rare_levels(cohort(RACE=["a", "b", "b", "new"]))
    assert rows(result) == [
        ("RACE", "new", 0, 1, False, True),
        ("RACE", "", 1, 0, True, False),
        ("RACE", "b", 1, 2, True, True),
        ("RACE", "missing", 1, 0, True, False),
        ("RACE", "a", 2, 1, False, True),
    ]
    assert result.pmx.provenance.kind == "restricted"
    assert all(source.pmx.rare_levels(source, floor=3)["exposed"])


def test_numbers_count_only_when_declared_or_binned(cohort):
    source, other = cohort(SITE=[1, 1, 2, 9]), cohort(SITE=[9.0, 1.0])
    assert len(source.pmx.rare_levels(other)) == 0
    coded = source.pmx.rare_levels(other, categorical="SITE")
    assert rows(coded, "level", "synthetic_patients") == [("2", 0), ("9", 1), ("1", 1)]
    binned = source.pmx.rare_levels(other, bins=2)
    assert rows(binned, "level", "source_patients") == [("(-inf, 1]", 2), ("(1, inf]", 2)]


def test_patients_are_counted_not_rows_or_ids(cohort):
    roles = {"time_varying": "SMOKE", "person": "WHO"}
    source = cohort(
        roles, ID=[1, 1, 1, 2, 3], WHO=[1, 1, 1, 1, 2], SMOKE=["no", None, "pipe", "pipe", "no"]
    )
    assert rows(source.pmx.rare_levels(source), "level", "source_patients") == [
        ("pipe", 1),
        ("no", 2),
    ]


def test_pairs_mark_minimal_cells_and_their_chance(cohort):
    source = cohort(A=["x", "x", "x", "y", "y", "z"], B=["p", "p", "q", "q", "q", "p"])
    result = as_polars(source.pmx.rare_levels(cohort(A=["x", "y"], B=["q", "q"]), max_order=2))
    exposed = result.filter("exposed")
    assert rows(exposed, "column", "level", "reached", "minimal") == [
        ("A", "z", False, True),
        ("A + B", "x + q", True, True),
        ("A + B", "z + p", False, False),
    ]
    assert exposed["by_chance"][1] == pytest.approx(1 - (1 - 0.5 * 0.5) ** 2)
    assert result.filter(~pl.col("exposed"))["by_chance"].sum() == 0


def test_a_triple_can_be_rare_when_no_pair_is(cohort):
    cube = {name: ["ny"[i >> bit & 1] for i in range(8)] for bit, name in enumerate("ABC")}
    result = as_polars(cohort(**cube).pmx.rare_levels(cohort(**cube), max_order=3))
    assert rows(result.filter("exposed"), "order", "minimal") == [(3, True)] * 8


def test_a_dropped_column_reaches_nothing(cohort):
    result = cohort(RACE=["a", None]).pmx.rare_levels(cohort(WT=[1]))
    assert rows(result, "level", "reached") == [("a", False), ("missing", False)]


@pytest.mark.parametrize(
    "options", [{"floor": 0}, {"max_order": 4}, {"bins": 1}, {"categorical": "RAEC"}]
)
def test_bad_options(cohort, options):
    with pytest.raises(spx.OptionError, match=next(iter(options))):
        cohort(RACE=["a"]).pmx.rare_levels(cohort(RACE=["a"]), **options)
