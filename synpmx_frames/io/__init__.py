"""Reading and writing files."""

from synpmx_frames.io.reader import read

__all__ = ["read"]
