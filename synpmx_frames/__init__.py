"""Synthetic pharmacometric data. Importing this package registers `.pmx` on pandas and Polars."""
# ruff: noqa: F401, F403

from synpmx_frames.accessor import pmx
from synpmx_frames.errors import (
    FileError,
    GenerationError,
    LimitError,
    OptionError,
    PmxError,
    PmxWarning,
    PrivacyError,
    RoleError,
    ValidationError,
)
from synpmx_frames.evaluate import *
from synpmx_frames.generate.flat import TableSynthesizer, synthesize_table
from synpmx_frames.generate.summary import TrialSummary
from synpmx_frames.io import *
from synpmx_frames.privacy import *
from synpmx_frames.simulate import *
from synpmx_frames.table.provenance import concat
from synpmx_frames.table.roles import Roles
from synpmx_frames.version import __version__
