"""The ranges of the model's numbers. They are checked when a trial summary is opened."""

from typing import Annotated, TypeAlias

from pydantic import Field

from synpmx_frames.table.study import MAX_ROWS

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Correlation: TypeAlias = Annotated[float, Field(ge=-1, le=1)]
NonNegative: TypeAlias = Annotated[float, Field(ge=0)]
Positive: TypeAlias = Annotated[float, Field(gt=0)]
Count: TypeAlias = Annotated[int, Field(ge=0, le=MAX_ROWS)]  # also a position in a list
