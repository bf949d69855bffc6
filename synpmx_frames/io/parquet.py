"""Parquet files that keep roles and provenance, whichever library writes or reads them."""

import json
from pathlib import Path

import polars as pl
lazy import pyarrow
lazy import pyarrow.parquet

from synpmx_frames.errors import FileError
from synpmx_frames.table import frames
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import METADATA_KEY, Metadata

PARQUET_SUFFIXES = (".parquet", ".pq")


def write_parquet(frame: Frame, path: Path) -> None:
    """The metadata is one versioned JSON string, under one key. Other `attrs` stay behind."""
    stored = frames.metadata_of(frame).to_json()
    if frames.library_of(frame) == "polars":
        frame.write_parquet(path, metadata={METADATA_KEY: stored})
        return
    table = frames.to_arrow(frame)
    metadata = {**table.schema.metadata, METADATA_KEY: stored}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), path)


def read_parquet(path: Path, library: str) -> Frame:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            stored = {key.decode(): text for key, text in (file.metadata.metadata or {}).items()}
            frame = (
                file.read().to_pandas()
                if library == "pandas"
                else pl.read_parquet(path, glob=False)
            )
    except (pyarrow.ArrowException, pl.exceptions.PolarsError) as error:
        raise FileError(f"The file is damaged, or is not Parquet: {error}") from error
    # pandas' own to_parquet stores the same string among the frame's attrs.
    attrs = json.loads(stored.get("PANDAS_ATTRS", "{}"))
    text = stored.get(METADATA_KEY) or attrs.get(METADATA_KEY)
    return frames.marked(frame, Metadata.from_json(text) if text else Metadata())
