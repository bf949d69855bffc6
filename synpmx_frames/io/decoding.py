"""From bytes to text."""

import re

lazy from ftfy import guess_bytes

from synpmx_frames.errors import FileError


def decoded(raw: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text, and its encoding."""
    try:
        text, found = (raw.decode(encoding), encoding) if encoding else guess_bytes(raw)
        if found == "sloppy-windows-1252" and re.search("[\x80-\x9f]", text):
            raise UnicodeError("Windows-1252 has no character for some of the bytes.")
    except (UnicodeError, LookupError) as error:
        raise FileError(
            f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its "
            "encoding with encoding=, or give it the extension of its format, such as .xlsx."
        ) from error
    return text.removeprefix("\ufeff"), found
