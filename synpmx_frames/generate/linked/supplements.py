"""SDTM's supplemental qualifiers are columns of their parent table, stored as rows of another.

They are drawn as those columns, so that each one still points at a row that exists.
"""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from synpmx_frames.generate.columns.labels import PLACEHOLDER
from synpmx_frames.generate.linked import cdisc
from synpmx_frames.generate.linked.sides import Run
from synpmx_frames.table.cells import as_text, blanks

col = pl.col
NEEDED = ("RDOMAIN", "IDVAR", "IDVARVAL", "QNAM", "QVAL")
DESCRIBING = ("DOMAIN", "RDOMAIN", "IDVAR", "QLABEL", "QORIG", "QEVAL")  # are set for each QNAM
LINK = "(link)"


@dataclass(frozen=True)
class Supplement:
    name: str
    parent: str
    link: str | None  # the parent's column that tells a subject's rows apart
    header: list[str]
    qualifiers: pl.DataFrame  # QNAM, and the cells that go with it


def fold(tables: dict[str, pl.DataFrame], main: str | None, run: Run) -> list[Supplement]:
    """Move each supplement whose parent is there into it."""
    found = []
    for name, table in list(tables.items()):
        if not table.height or not set(NEEDED) <= set(table.columns):
            continue
        parent, link = _parent(table, tables, main), _only(table["IDVAR"])
        others = set(table.columns) - {*NEEDED, *DESCRIBING, run.key}
        if not parent or not others <= set(tables[parent].columns):
            continue
        if link not in ([None] if parent == main else tables[parent].columns):
            continue
        if set(run.declared.hide) & (set(table.columns) - others - {"QVAL", run.key}):
            continue
        rows = table.with_columns(
            _links(table, run.key, link and "IDVARVAL"), as_text(table["QNAM"])
        ).filter(col("QNAM").is_not_null(), col(run.key).n_unique().over("QNAM") >= run.floor)
        if not rows.height or not set(rows["QNAM"]).isdisjoint(tables[parent].columns):
            continue
        wide = rows.pivot("QNAM", index=LINK, values="QVAL", aggregate_function="first")
        own = tables[parent].with_columns(_links(tables[parent], run.key, link))
        tables[parent] = own.join(wide, LINK, "left", maintain_order="left").drop(LINK)
        found.append(Supplement(name, parent, link, table.columns, _qualifiers(rows, run)))
        del tables[name]
    return found


def unfold(drawn: dict[str, pl.DataFrame], supplements: Collection[Supplement]) -> None:
    for own in supplements:
        parent, names = drawn[own.parent], own.qualifiers["QNAM"].to_list()
        links = as_text(parent[own.link]) if own.link else pl.lit(None, pl.String)
        kept = [name for name in own.header if name not in (*own.qualifiers.columns, *NEEDED)]
        rows = parent.select(*kept, *(as_text(parent[name]) for name in names), IDVARVAL=links)
        rows = rows.with_row_index(LINK).unpivot(
            names, index=[LINK, *kept, "IDVARVAL"], variable_name="QNAM", value_name="QVAL"
        )
        rows = rows.filter(~blanks(rows["QVAL"]).fill_null(True)).join(own.qualifiers, "QNAM")
        drawn[own.name] = rows.sort(LINK, "QNAM").select(own.header)
        drawn[own.parent] = parent.drop(names)


def _only(column: pl.Series) -> str | None:
    """Its one label, None if it is empty, and otherwise no column's name."""
    text = as_text(column)
    labels = text.set(blanks(text), None).unique()
    return labels[0] if len(labels) == 1 else LINK


def _parent(table: pl.DataFrame, tables: dict[str, pl.DataFrame], main: str | None) -> str | None:
    domain = _only(table["RDOMAIN"])
    for name, other in tables.items():
        is_domain = name.upper() == domain or (
            "DOMAIN" in other and _only(other["DOMAIN"]) == domain
        )
        if is_domain and other.height and other is not table:
            return name
    return None


def _links(table: pl.DataFrame, key: str, column: str | None) -> pl.Series:
    parts = [as_text(table[name]).str.strip_chars() for name in (key, column) if name]
    return pl.select(pl.concat_str(parts, separator="\t").alias(LINK)).to_series()


def _qualifiers(rows: pl.DataFrame, run: Run) -> pl.DataFrame:
    """A cell that few people have is left empty."""
    cells = [name for name in DESCRIBING if name in rows.columns]
    shared = (
        pl.when(col(run.key).n_unique().over("QNAM", name) >= run.floor).then(name)
        for name in cells
    )
    rows = rows.with_columns(shared)
    if "QEVAL" in cells and "QEVAL" not in run.declared.keep:
        names = as_text(rows["QEVAL"])
        is_name = ~(names.str.contains(cdisc.EVALUATOR) | blanks(names)).fill_null(True)
        if is_name.any():
            run.placeholders.append("QEVAL")
            rows = rows.with_columns(names.set(is_name, PLACEHOLDER))
    return rows.group_by("QNAM", maintain_order=True).agg(col(cells).first(ignore_nulls=True))
