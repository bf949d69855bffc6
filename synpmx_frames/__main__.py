"""The `synpmx` command, for those who work in R or NONMEM."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer

import synpmx_frames as spx
from synpmx_frames.errors import counted
from synpmx_frames.io.settings import parse_settings
from synpmx_frames.progress import working
from synpmx_frames.schema import checks
from synpmx_frames.schema.findings import described
from synpmx_frames.table.study import roles_of
from synpmx_frames.wrangle.overview import summary
lazy from synpmx_frames.generate.linked.cdisc import TRIAL_DESIGN_TABLES
lazy from synpmx_frames.io.folders import SourceFolder
lazy from synpmx_frames.io.source_file import SourceFile
lazy from synpmx_frames.report.files import report_on_files, saved_for
lazy from synpmx_frames.report.report import Report
lazy from synpmx_frames.report.study import StudyReport, report_on_study

FAILED_CHECK, BAD_INPUT = 1, 3  # Typer exits with 2 on a wrong command line
DEMO_ROWS = 10  # from the first dose to past the peak
# Errors give their remedies in Python's terms.
HINTS = {
    "=": "give a role or reading option as --set NAME=VALUE",
    "resolve_ids": "use --set ids=merge or --set ids=split",
}

# A traceback's local variables would show patients' rows.
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

Source = Annotated[
    Path, typer.Argument(help="An event table: text, Excel, SAS, R, Parquet, or a control stream.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="A role or a reading option, as often as needed: dv=CONC, covariates=WT,SEX, "
        "strata=ARM, cens=none, lloq=0.05, date_order=dmy, names='ID TIME DV'.",
    ),
]


@app.callback(invoke_without_command=True)
def main(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Check pharmacometric event tables, and make synthetic ones.

    With no command, it generates from a simulated example and prints the result and its checks.

    Exit codes: 0 success, 1 a check failed, 2 wrong usage, 3 input that cannot be used.
    """
    if version:
        typer.echo(spx.__version__)
        raise typer.Exit
    if context.invoked_subcommand is None:
        with _plain_messages():
            _show_example()


def _show_example() -> None:
    with working("synpmx"):
        source = spx.pmx(spx.example(library="polars", full=True)).with_roles(hide="SITEID")
        synthetic = spx.pmx(source).avatar(seed=1)
        scored = spx.pmx(source).report(synthetic)
    table = synthetic.to_pandas()
    # The highest dose shows a profile; placebo rows are all below the limit.
    dosed = table[table["ID"] == table["ID"][table["AMT"].idxmax()]]
    shown = dosed.head(DEMO_ROWS).set_index("ROW").rename_axis(index=None, columns="ROW")
    typer.echo(
        f"Synthetic data from spx.example(full=True): {len(table):,} rows, and all "
        f"{table.shape[1]} columns.\nThe first rows of a subject on the highest dose:\n"
    )
    typer.echo(f"{shown.to_string(na_rep='.', line_width=100)}\n")
    typer.echo(f"Rules: {_tally(spx.pmx(synthetic).check())}\n")
    typer.echo(scored)
    typer.echo("\nFor your own file, see: synpmx --help")


@app.command()
def check(
    source: Source,
    settings: Settings = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """List the rules that a file breaks. Rows count from 0, without titles and comments."""
    with _plain_messages():
        table = spx.read(source, "polars", **_options(settings))
        with working("synpmx check"):
            found = checks.check(table)
        with suppress(spx.PmxError):  # the findings say what is in the way
            typer.echo(f"{roles_of(table)}\n\n{summary(table)}\n")
        typer.echo(f"{described(found)}\n{_tally(found)}".strip())
    if "error" in found["severity"] or (strict and found.height):
        raise typer.Exit(FAILED_CHECK)


@app.command()
def generate(
    source: Source,
    output: Annotated[
        Path,
        typer.Argument(
            help="The file to write: text like the source, .csv, .tsv, .xpt or .parquet."
        ),
    ],
    settings: Settings = None,
    report: Annotated[
        Path | None, typer.Option(help="Also score the result, and write this HTML report.")
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Add to the report whether one can tell who took part.")
    ] = False,
    subjects: Annotated[int | None, typer.Option(help="How many; default: as the source.")] = None,
    seed: Annotated[int | None, typer.Option(help="Repeats a run on the same source.")] = None,
    standard: Annotated[
        bool, typer.Option("--standard", help="Use standard names, and add EVID and MDV.")
    ] = False,
    codes: Annotated[
        bool, typer.Option("--codes", help="The same, with only what NONMEM accepts: no text.")
    ] = False,
) -> None:
    """Write a synthetic version of a file, which scripts and control streams read alike.

    For a folder of linked tables, such as SDTM or ADaM data sets, OUTPUT is a new folder.
    """
    if audit and not report:
        raise typer.BadParameter("--audit adds to the report, so give --report FILE too.")
    if source.is_dir():
        if audit or standard or codes:
            raise typer.BadParameter("--audit, --standard and --codes are for one file.")
        with _plain_messages():
            _generate_study(source, output, report, subjects, seed, _options(settings))
        return
    with _plain_messages():
        with working("synpmx generate"):
            file = SourceFile.open(
                source,
                output,
                other_outputs=[report] if report else [],
                standard=standard,
                codes=codes,
                **_options(settings),
            )
            study = spx.pmx(file.frame)
            synthetic = study.avatar(subjects, seed=seed)
            scored = study.report(synthetic, audit=audit) if report else None
            file.write(synthetic)
        result = spx.pmx(synthetic)
        typer.echo(
            f"Wrote {output}: {len(result.subjects()):,} subjects, {len(synthetic):,} rows, "
            f"seed {result.provenance.seed}."
        )
        if scored and report:
            _conclude(saved_for(scored, output, report), report)


def _generate_study(
    source: Path,
    output: Path,
    page: Path | None,
    subjects: int | None,
    seed: int | None,
    settings: dict[str, Any],
) -> None:
    linking = {name: settings.pop(name, None) for name in ("key", "kinds")}
    names = ("keep", "hide", "derived")
    columns = {name: value for name in names if (value := settings.pop(name, None))}
    with working("synpmx generate"):
        folder = SourceFolder.open(
            source,
            output,
            other_outputs=[page] if page else [],
            skipped=TRIAL_DESIGN_TABLES,
            **settings,
        )
        synthetic = spx.synthesize_study(folder.tables, subjects, seed=seed, **linking, **columns)
        scored = report_on_study(folder.tables, synthetic, **linking) if page else None
        folder.write(synthetic)
    made = spx.pmx(next(iter(synthetic.values()))).provenance
    typer.echo(
        f"Wrote {output}: {counted(len(synthetic), 'table')}, "
        f"{made.options['n_subjects']:,} subjects, seed {made.seed}."
    )
    if scored and page:
        scored.save(page, {name: file.output for name, file in folder.files.items()})
        _conclude(scored, page)


@app.command("report")
def judge(
    source: Source,
    synthetic: Annotated[Path, typer.Argument(help="The synthetic file, from any generator.")],
    page: Annotated[Path, typer.Option("--report", help="The HTML report to write.")] = Path(
        "report.html"
    ),
    settings: Settings = None,
) -> None:
    """Judge a synthetic file against its source, and write a report that can be signed."""
    with _plain_messages():
        with working("synpmx report"):
            scored = report_on_files(source, synthetic, page, **_options(settings))
        typer.echo(f"{scored}\n")
        _conclude(scored, page)


def _conclude(scored: Report | StudyReport, page: Path) -> None:
    typer.echo(f"Wrote {page}, which shows real data. {scored.headline}.")
    raise typer.Exit(FAILED_CHECK if scored.verdict == "FAIL" else 0)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Warnings and errors as plain lines on standard error, each warning once."""
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            typer.echo(f"Note: {message}", err=True)
            if "with_roles(" in str(message):
                typer.echo(f"On the command line, {HINTS['=']}.", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", spx.PmxWarning)
        warnings.showwarning = show
        try:
            yield
        except spx.PmxError as error:
            typer.echo(f"Error: {error}", err=True)
            for sign, hint in HINTS.items():
                if sign in str(error):
                    typer.echo(f"On the command line, {hint}.", err=True)
            raise typer.Exit(BAD_INPUT) from error


def _options(settings: list[str] | None) -> dict[str, Any]:
    try:
        return parse_settings(settings or ())
    except spx.OptionError as error:
        raise typer.BadParameter(str(error)) from error


def _tally(found: pl.DataFrame) -> str:
    broken = found.unique("rule")["severity"]
    errors = int((broken == "error").sum())
    return f"{counted(errors, 'error')}, {counted(len(broken) - errors, 'warning')}"


if __name__ == "__main__":
    app(prog_name="synpmx")
