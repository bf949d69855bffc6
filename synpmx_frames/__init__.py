"""Synthetic pharmacometric data. Importing this package registers `.pmx` on pandas and Polars."""

from typing import Any

import lazy_loader
import pandas as pd
import polars as pl

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _accessor(frame: Any) -> Any:
    """Validate, wrangle, synthesise and audit a pharmacometric event table."""
    from synpmx_frames.accessor import Accessor

    return Accessor(frame)


pd.api.extensions.register_dataframe_accessor("pmx")(_accessor)
pl.api.register_dataframe_namespace("pmx")(_accessor)
pl.api.register_lazyframe_namespace("pmx")(_accessor)
