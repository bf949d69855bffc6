"""The ranges of the model's numbers. They are checked when a trial summary is opened."""

from typing import Annotated

from pydantic import Field

from synpmx_frames.table.study import MAX_ROWS

type Share = Annotated[float, Field(ge=0, le=1)]
type Correlation = Annotated[float, Field(ge=-1, le=1)]
type NonNegative = Annotated[float, Field(ge=0)]
type Positive = Annotated[float, Field(gt=0)]
type Count = Annotated[int, Field(ge=0, le=MAX_ROWS)]  # also a position in a list
