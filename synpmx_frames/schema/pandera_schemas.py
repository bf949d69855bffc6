"""The rule table as Pandera schemas. Only `schema()` imports this: Pandera is slow to load."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas
import pandera.polars
import polars as pl
from pandera import Check
from pandera.config import ValidationDepth, config_context

from synpmx_frames.schema.findings import applications, violations
from synpmx_frames.schema.rules import RULES, TABLE_RULES, Rule
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.roles import DOSE_ROLES, Roles, limited_to, roles_by_column
from synpmx_frames.table.study import Study, open_study

# Roles whose columns a table of only doses, or only observations, may lack.
OPTIONAL_ROLES = {
    "all": set(),
    "doses": {"dv", "mdv", "dvid", "cens", "limit", "tad"},
    "observations": {*DOSE_ROLES, "adm"},
}
Broken = dict[tuple[str, str], np.ndarray]
# Pandera calls the checks one by one. Within one validation they share one pass over the table.
_passes: ContextVar[dict[int, Broken]] = ContextVar("passes")


@dataclass(frozen=True)
class RuleSet:
    roles: Roles
    required: tuple[str, ...]
    rules: tuple[str, ...]

    def broken_rows(self, frame: Frame) -> Broken:
        frame = frames.collected(frame)
        present = [name for name in frames.column_names(frame) if name in self.roles.columns()]
        table = frames.to_polars(frame, present)
        if not set(self.required) <= set(table.columns):
            return {}  # Pandera reports the missing column
        if self.roles.dv not in table.columns:
            table = table.with_columns(pl.lit(None, pl.Float64).alias(self.roles.dv))
        roles = Metadata(limited_to(vars(self.roles), table.columns))
        study = open_study(frames.marked(table, roles), strict=False)
        rules = [rule for rule in RULES if rule.name in self.rules]
        return {(v.rule.name, v.column): v.rows for v in violations(study, rules)}


class RuleCheck(Check):
    """A check that reads the whole table but quotes only the offending cells, never whole rows."""

    def __init__(self, rule: Rule, column: str, rule_set: RuleSet) -> None:
        # Pandera asks that a check have a function. This one is never called.
        description = f"{rule.message} {rule.remedy}"
        super().__init__(_has_rows, name=rule.name, description=description, ignore_na=False)
        self.rule_column, self.rule_set = column, rule_set

    def __call__(self, check_obj: Any, column: str | None = None) -> Any:
        rule_set, name = self.rule_set, self.rule_column
        passes = _passes.get({})
        if id(rule_set) not in passes:
            passes[id(rule_set)] = rule_set.broken_rows(check_obj)
        if (rows := passes[id(rule_set)].get((str(self.name), name))) is None:
            return Check(lambda _: True)(check_obj)
        cells = frames.collected(check_obj.select(name)) if _is_polars(check_obj) else check_obj
        is_sound = np.ones(len(cells), bool)
        is_sound[rows] = False
        if _is_polars(check_obj):
            return Check(lambda _: pl.LazyFrame({"ok": is_sound}))(check_obj, name)
        verdict = pd.Series(is_sound, check_obj.index)
        return Check(lambda _: verdict, ignore_na=False)(check_obj[name])


class _EventSchema:
    @classmethod
    def get_backend(cls, *args: Any, **kwargs: Any) -> Any:
        """Pandera looks backends up by exact class."""
        return cls.__bases__[-1].get_backend(*args, **kwargs)  # type: ignore[attr-defined]

    def validate(self, check_obj: Any, *args: Any, **kwargs: Any) -> Any:
        """Left to itself, Pandera would skip every check on the values of a LazyFrame."""
        token = _passes.set({})
        depth = ValidationDepth.SCHEMA_AND_DATA
        try:
            with config_context(validation_enabled=True, validation_depth=depth):
                table = frames.collected(check_obj)
                checked = super().validate(table, *args, **kwargs)  # type: ignore[misc]
        finally:
            _passes.reset(token)
        return checked.lazy() if isinstance(check_obj, pl.LazyFrame) else checked


class PandasSchema(_EventSchema, pandera.pandas.DataFrameSchema):
    pass


class PolarsSchema(_EventSchema, pandera.polars.DataFrameSchema):
    pass


def build_schema(study: Study, rules: list[Rule], rows: str) -> Any:
    held = roles_by_column(vars(study.roles))
    required = tuple(name for name in held if not set(held[name]) <= OPTIONAL_ROLES[rows])
    rule_set = RuleSet(study.roles, required, tuple(rule.name for rule in rules))
    checks = [RuleCheck(*applied, rule_set) for applied in applications(rules, study.roles)]
    has_rows = Check(_has_rows, name="table_empty", description=TABLE_RULES["table_empty"][0])
    is_pandas = study.library == "pandas"
    column = pandera.pandas.Column if is_pandas else pandera.polars.Column
    return (PandasSchema if is_pandas else PolarsSchema)(
        {name: column(nullable=True, required=name in required) for name in held},
        checks=[has_rows, *checks],
        name=f"pmx_{rows}",
        unique_column_names=is_pandas,
    )


def _is_polars(frame: Frame) -> bool:
    return frames.library_of(frame) == "polars"


def _has_rows(data: Any) -> bool:
    return len(frames.collected(getattr(data, "lazyframe", data).head(1))) > 0
