import warnings

import pytest

import synpmx_frames as spx


@pytest.fixture
def read(tmp_path, library):
    """Save text, read it, and leave what the reader reported in `read.notes`."""

    def run(content, name="pk.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            frame = spx.read(tmp_path / name, library, **options)
        run.notes = " ".join(str(warning.message) for warning in caught)
        return frame

    return run
