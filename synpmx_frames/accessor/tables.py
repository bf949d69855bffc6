"""Accessor methods: validation, wrangling and files."""

from synpmx_frames.accessor.base import Bound, FrameT, frame_method, method
from synpmx_frames.io import writer
from synpmx_frames.schema import checks
from synpmx_frames.wrangle import overview, repeats, rows


class TableMethods(Bound[FrameT]):
    check = frame_method(checks.check)
    validate = frame_method(checks.validate)
    schema = method(checks.schema)
    doses = frame_method(rows.doses)
    observations = frame_method(rows.observations)
    with_tad = frame_method(rows.with_tad)
    sort_events = frame_method(rows.sort_events)
    resolve_ids = frame_method(rows.resolve_ids)
    expand_doses = frame_method(repeats.expand_doses)
    compress_doses = frame_method(repeats.compress_doses)
    subjects = frame_method(overview.subjects)
    write = method(writer.write)
    summary = method(overview.summary)
