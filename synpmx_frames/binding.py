"""Turn a plain function whose first argument is a frame into a method of the accessor."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate

from synpmx_frames.errors import OptionError, suggestion
from synpmx_frames.progress import working


class Bound[FrameT]:
    def __init__(self, frame: FrameT) -> None:
        self._frame = frame

    def __init_subclass__(cls) -> None:
        # Help and errors should use the method's name, where the function has another.
        for name, member in vars(cls).items():
            if inspect.isfunction(member):
                member.__name__ = name


def method[**Options, Returned](
    function: Callable[Concatenate[Any, Options], Returned],
) -> Callable[Concatenate[Bound[Any], Options], Returned]:
    """The method has the function's signature and docstring, and explains a mistyped option."""

    @functools.wraps(function)
    def call(self: Bound[Any], /, *args: Options.args, **kwargs: Options.kwargs) -> Returned:
        with working(call.__name__):  # reading a signature imports what its annotations name
            _require_known_options(function, call.__name__, kwargs)
            return function(self._frame, *args, **kwargs)

    return call


def frame_method[FrameT, **Options](
    function: Callable[Concatenate[Any, Options], Any],
) -> Callable[Concatenate[Bound[FrameT], Options], FrameT]:
    """The same, typed as returning a frame of the caller's library."""
    return method(function)


def _require_known_options(
    function: Callable[..., Any], called: str, given: dict[str, Any]
) -> None:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    known = [parameter.name for parameter in parameters]
    for name in given:
        if name not in known:
            hint = suggestion(name, known) if known else "It takes none."
            raise OptionError(f"{called}() has no option {name!r}. {hint}")
