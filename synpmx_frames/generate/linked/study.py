"""`spx.synthesize_study`: one synthetic subject runs through all of a study's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synpmx_frames.errors import GenerationError, OptionError, listing, warn
from synpmx_frames.generate import release
from synpmx_frames.generate.columns.names import suggests
from synpmx_frames.generate.linked import cdisc, cells, context, supplements
from synpmx_frames.generate.linked.records import draw_table
from synpmx_frames.generate.linked.sides import Run, days_of
from synpmx_frames.generate.linked.subjects import draw_subjects
from synpmx_frames.generate.linked.tables import Linked, naming, open_tables, positions
from synpmx_frames.generate.sharing import MIN_PEOPLE
from synpmx_frames.options import require_whole
from synpmx_frames.progress import progress, shows_progress
from synpmx_frames.table import frames, ragged
from synpmx_frames.table.codes import described_like
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata
from synpmx_frames.table.provenance import chosen_seed, mark_synthetic
from synpmx_frames.table.roles import Roles
from synpmx_frames.table.study import require_output_size
from synpmx_frames.threads import single_threaded

METHOD = "linked tables"


@shows_progress
def synthesize_study(
    tables: Mapping[str, Frame],
    n_subjects: int | None = None,
    *,
    seed: int | None = None,
    key: str | None = None,
    kinds: Mapping[str, str] | None = None,
    min_pattern_share: int = MIN_PEOPLE,
    keep: str | Sequence[str] = (),
    hide: str | Sequence[str] = (),
    derived: Mapping[str, str] | None = None,
) -> dict[str, Frame]:
    """A synthetic version of a study's linked tables, such as its SDTM or ADaM data sets.

    One synthetic subject runs through all tables under one fresh key. There is no formal privacy
    guarantee.

    Parameters
    ----------
    tables : dict of DataFrame
        The real tables by name: at most one that lists the subjects, and any number of others.
    n_subjects : int, optional
        How many to make; by default as many as the study has.
    seed : int, optional
        Repeats a run for whoever holds the same tables.
    key : str, optional
        The column that links the tables, such as USUBJID. By default it is found.
    kinds : dict, optional
        For any table, what its rows are: "subjects", "visits" (planned) or "events" (unplanned).
        By default that is found.
    min_pattern_share : int
        A label, visit or set of tests that fewer people have is never repeated. It is at least 3.
    keep : str or list of str, optional
        Columns whose real labels may leave, in whichever table.
    hide : str or list of str, optional
        Columns whose values must not leave. They get stand-ins.
    derived : dict, optional
        An SQL expression for each column that is to be worked out from others in its table.

    Returns
    -------
    dict of DataFrame
        The same names, each with its table's columns, library and dtypes.

    Examples
    --------
    >>> events = spx.example(30)
    >>> dm = events.pmx.subjects()[["ID", "WT", "SEX"]]
    >>> pc = events.loc[events["EVID"] == 0, ["ID", "TIME", "DV"]]
    >>> syn = spx.synthesize_study({"dm": dm, "pc": pc}, 50, seed=1)
    >>> len(syn["dm"]), set(syn["pc"]["ID"]) <= set(syn["dm"]["ID"]) - set(dm["ID"])
    (50, True)
    """
    require_whole("min_pattern_share", min_pattern_share, least=MIN_PEOPLE)
    declared, seed = Roles(keep=keep, hide=hide, derived=derived), chosen_seed(seed)  # type: ignore[arg-type]
    study = open_tables(tables, key, kinds)
    header = {name for table in study.tables.values() for name in table.columns}
    header.update(*(table["QNAM"] for table in study.tables.values() if "QNAM" in table))
    if unknown := [
        n for n in (*declared.keep, *declared.hide, *declared.derived) if n not in header
    ]:
        raise OptionError(f"No table has a column {listing(map(repr, unknown), 60)}.")
    if len(study.keys) < min_pattern_share:
        raise GenerationError(
            f"The study has {len(study.keys)} subject(s), and needs at least {min_pattern_share}."
        )
    n = len(study.keys) if n_subjects is None else n_subjects
    rows = sum(table.height for table in study.tables.values())
    require_output_size("n_subjects", n, rows / len(study.keys))
    secrets = [release.source_secret(table) for table in study.tables.values() if table.height]
    run = Run(study.key, min_pattern_share, declared, release.streams(1, seed, *secrets)[0])

    drawn = _draw(study, n, kinds or {}, run)
    _warn_of_omissions(run, study.unowned)
    options, made = {"n_subjects": n, "min_pattern_share": min_pattern_share}, {}
    for name, source in study.frames.items():
        frame = frames.like(drawn[name], source)
        metadata = described_like(Metadata(), source, frame)
        made[name] = mark_synthetic(frame, metadata, METHOD, options, seed)
    return made


@single_threaded()
def _draw(study: Linked, n: int, kinds: Mapping[str, str], run: Run) -> dict[str, pl.DataFrame]:
    tables = dict(study.tables)
    folded = supplements.fold(tables, study.main, run)
    if "QVAL" in (declared := run.declared).keep + declared.hide:
        own = tuple(name for one in folded for name in one.qualifiers["QNAM"])
        role = "hide" if "QVAL" in declared.hide else "keep"
        run.declared = replace(declared, **{role: getattr(declared, role) + own})
    tables = {n: cells.with_whole_dates(cells.with_plain_results(t)) for n, t in tables.items()}
    drawn = {name: table.clear() for name, table in tables.items()}
    owners = {
        name: study.subject(name) for name, t in tables.items() if t.height and name != study.main
    }
    main = tables[study.main] if study.main else study.keys.alias(run.key).to_frame()
    spans = partial(_spans, tables, owners, main.height)
    with naming(study.main or listing(owners)):
        real, made = draw_subjects(main, spans, n, run)
    if study.main:
        drawn[study.main] = pl.DataFrame({name: made.columns[name] for name in main.columns})

    def doses(name: str) -> list[str]:
        return cdisc.among(cdisc.DOSES, tables[name].columns)

    # Exposure comes first, since concentrations follow it; then the tables that most subjects have.
    waiting = sorted(owners, key=lambda name: (not doses(name), -len(np.unique(owners[name]))))
    for name in progress(waiting, "Generating"):
        if len(np.unique(owners[name])) < run.floor:
            run.emptied.append(name)
            continue
        order = np.argsort(owners[name], kind="stable")
        table, subject = tables[name][order], owners[name][order]
        table = cells.with_shared_terms(table, subject, run)
        with naming(name):
            drawn[name] = draw_table(name, table, subject, kinds.get(name), (real, made), run)
        if real.doses is None and doses(name) and doses(name)[0] not in run.declared.hide:
            context.remember_doses(real, table, subject, doses(name)[0])
            owner = positions(drawn[name][run.key], made.columns[run.key])
            context.remember_doses(made, drawn[name], owner, doses(name)[0])
    drawn = {name: cells.with_partial_dates(table) for name, table in drawn.items()}
    supplements.unfold(drawn, folded)
    return drawn


def _spans(tables: dict[str, pl.DataFrame], owners: dict[str, np.ndarray], n: int) -> pl.DataFrame:
    """Each subject's first and last day in the other tables, for a subject table without them."""
    first, last = np.full(n, np.nan), np.full(n, np.nan)
    for name, subject in owners.items():
        for column in tables[name]:
            with naming(name):
                days = days_of(column)
            if days is not None and not suggests(cdisc.BIRTH, column.name):
                first = np.fmin(first, ragged.group_min(days, subject, n))
                last = np.fmax(last, ragged.group_max(days, subject, n))
    spans = {"(first date)": np.floor(first), "(last date)": np.floor(last)}
    return pl.DataFrame(spans, nan_to_null=True)


def _warn_of_omissions(run: Run, unowned: list[str]) -> None:
    notes = []
    if replaced := list(dict.fromkeys(run.stand_ins)):
        notes.append(
            f"These columns have stand-ins for their labels: {listing(replaced, 60)}. If the real "
            f"ones may leave, say so with keep={[*run.declared.keep, *replaced][:60]!r}."
        )
    if withheld := list(dict.fromkeys(run.placeholders)):
        notes.append(f"Free text is replaced by a placeholder: {listing(withheld, 60)}.")
    if run.emptied:
        notes.append(f"Tables that few people are in are left empty: {listing(run.emptied, 60)}.")
    if unowned:
        notes.append(f"Rows that are no one subject's are left out of {listing(unowned, 60)}.")
    if notes:
        warn(" ".join(notes))
