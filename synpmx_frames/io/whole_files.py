"""Writing a file whole or not at all, and reading back the text that we stored."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from synpmx_frames.errors import FileError


def expanded(path: str | os.PathLike[str]) -> Path:
    """With ~ as the home folder. As in a shell, ~name stays as it is if there is no such user."""
    if "\0" in os.fspath(path):
        raise FileError(f"{os.fspath(path)!r} cannot be the name of a file.")
    return Path(os.path.expanduser(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` if all goes well."""
    target = Path(os.path.realpath(expanded(path)))
    temporary = target.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        temporary.touch()
        if target.is_file():  # before any data arrives, so that a private file stays private
            shutil.copymode(target, temporary)
        yield temporary
        temporary.replace(target)
    except (OSError, pl.exceptions.ComputeError) as error:  # Polars' error for a full disk
        raise FileError(
            f"Cannot write {os.fspath(path)!r}: {getattr(error, 'strerror', None) or error}. Check "
            "that the folder exists, that the disk has room, and that the file is not open in "
            "another program."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def require_apart(inputs: Sequence[Path], targets: Sequence[Path]) -> None:
    """No file is written over an input or over another, under whatever name or link."""
    real = [Path(os.path.realpath(expanded(path))) for path in (*inputs, *targets)]
    for position, target in enumerate(targets, len(inputs)):
        if not os.path.isdir(real[position].parent):
            raise FileError(f"The folder of {target} does not exist.")
        for other in real[:position]:
            both_exist = os.path.exists(real[position]) and os.path.exists(other)
            if other.samefile(real[position]) if both_exist else other == real[position]:
                raise FileError(f"Writing {target} would overwrite {other}. Choose another name.")


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def read_text(path: str | os.PathLike[str], what: str) -> str:
    try:
        return expanded(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise FileError(f"Cannot read a {what} from {os.fspath(path)!r}: {error}.") from error
