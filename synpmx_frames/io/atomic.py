"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from synpmx_frames.errors import FileError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` if all goes well."""
    target = Path(path).expanduser().resolve()
    temporary = target.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        temporary.touch()
        if target.is_file():  # before any data arrives, so that a private file stays private
            shutil.copymode(target, temporary)
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. "
            "Check that the folder exists and that the file is not open in another program."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
