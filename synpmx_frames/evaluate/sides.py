"""Opening a source together with the synthetic table that is compared with it."""

from synpmx_frames.table.frames import Frame
from synpmx_frames.table.study import Study, open_study


def open_sides(frame: Frame, synthetic: Frame | None) -> dict[str, Study]:
    """The studies by the name that results give them. The first sets roles, types and scales."""
    source = open_study(frame)
    if synthetic is not None:
        return {"source": source, "synthetic": open_study(synthetic, like=source)}
    return {"synthetic" if source.metadata.provenance.kind == "synthetic" else "source": source}
