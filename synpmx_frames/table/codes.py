"""Numbers for the labels of text columns, alike for a source and the tables made from it."""

from dataclasses import replace

import numpy as np
import polars as pl

from synpmx_frames.table import frames, ragged
from synpmx_frames.table.cells import as_text, distinct
from synpmx_frames.table.frames import Frame
from synpmx_frames.table.metadata import Metadata

# Labels that fewer subjects hold are numbered last. A generator leaves such labels out, and a gap
# among the numbers of the others would show that one had been there.
COMMON_FROM = 5
# A column with more labels is free text or an identifier, which no model uses as a category.
MAX_STORED_LABELS = 100


def label_codes(column: pl.Series, ids: pl.Series | np.ndarray) -> dict[str, int]:
    """1, 2, ... in sorted order, and then the rare labels from the commonest down."""
    text = as_text(column)
    codes = ragged.codes_of(text)
    counts = np.bincount(codes[ragged.first_of_each(ids, codes)]).clip(max=COMMON_FROM)
    held = zip(-counts, text[ragged.first_of_each(codes)], strict=True)
    ordered = sorted(pair for pair in held if pair[1] is not None)
    return {label: code for code, (_, label) in enumerate(ordered, 1)}


def described_like(metadata: Metadata, source: Frame, synthetic: Frame) -> Metadata:
    """`metadata` with the source's column labels, and its numbers for the labels that came out."""
    source, columns = frames.collected(source), frames.column_names(synthetic)
    described, id_column = (
        frames.metadata_of(source),
        {**metadata.found, **metadata.declared}.get("id"),
    )
    shared = [name for name in frames.column_names(source) if name in columns]
    codes = {}
    if id_column in shared:
        plain = frames.without_attrs(source)
        ids = ragged.codes_of(frames.read_column(plain, id_column))
        for column in frames.text_columns(synthetic, shared):
            labels = distinct(column).to_list()
            if column.name != id_column and len(labels) <= MAX_STORED_LABELS:
                cells = frames.read_column(plain, column.name)
                key = described.codes.get(column.name) or label_codes(cells, ids)
                if kept := {label: key[label] for label in sorted(labels) if label in key}:
                    codes[column.name] = kept
    labels_kept = {name: text for name, text in described.labels.items() if name in columns}
    return replace(metadata, labels=labels_kept, codes=codes)
