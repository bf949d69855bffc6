"""Rows C: is the design the same?"""

from synpmx_frames.errors import listing
from synpmx_frames.evaluate.checks.case import PASS, REVIEW, TOO_FEW_TO_KEEP, Case, Judgement
from synpmx_frames.evaluate.checks.disclosure import no_record
from synpmx_frames.evaluate.strata import COUNTS, endpoint_table, size_table


def strata_keep_size(case: Case) -> Judgement:
    if not case.source.roles.strata:
        return Judgement(PASS, "no strata")
    sizes = size_table(case.source, case.synthetic).filter(column=case.source.roles.strata[0])
    lines = sorted(sizes.select("level", *COUNTS).rows(), key=lambda line: line[2] > 0)
    changed = [f"{level} (from {n} to {m}{_why(n, m)})" for level, n, m in lines if n != m]
    if changed:
        return Judgement(REVIEW, f"changed: {listing(changed)}")
    return Judgement(PASS, f"{len(lines)} of {len(lines)}")


def dose_schedules_represented(case: Case) -> Judgement:
    if "dose_schedules_represented" not in case.run:
        return no_record(case)
    kept, total = case.run["dose_schedules_represented"], case.run["dose_schedules"]
    return Judgement(PASS if kept == total else REVIEW, f"{kept:,} of the source's {total:,}")


def strata_keep_endpoints(case: Case) -> Judgement:
    if not case.source.roles.strata:
        return Judgement(PASS, "no strata")
    table = endpoint_table(case.source, case.synthetic)
    changed = [
        f"{level} {'lost' if n else 'gained'} {endpoint}{_why(n, m)}"
        for level, endpoint, n, m in table.rows()
        if not (n and m)
    ]
    count = table["level"].n_unique()
    return (
        Judgement(REVIEW, listing(changed)) if changed else Judgement(PASS, f"{count} of {count}")
    )


def _why(n_real: int, n_made: int) -> str:
    is_on_purpose = n_real < TOO_FEW_TO_KEEP and not n_made
    return f", left out on purpose as under {TOO_FEW_TO_KEEP} patients have it" * is_on_purpose
