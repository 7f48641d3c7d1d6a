"""Marking phases, through the preloaded library's functions."""

import functools
import os
import sys
from types import TracebackType
from typing import Any, Callable, Optional, Tuple, Type, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
# The flag of a code object that was made by `async def`.
_COROUTINE = 0x80


@functools.lru_cache(maxsize=None)
def _library() -> Optional[Tuple[Callable[[bytes, bytes, int], None], Callable[[bytes], None]]]:
    """The functions that begin and end a phase, if the library is loaded."""
    try:
        import ctypes

        # These calls are short, so they keep the interpreter's lock.
        loaded = ctypes.PyDLL(None)  # type: ignore[arg-type, unused-ignore]
        begin, end = loaded.iolens_phase_begin_at, loaded.iolens_phase_end_named
    except (AttributeError, ImportError, OSError):
        return None
    begin.argtypes, begin.restype = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int], None
    end.argtypes, end.restype = [ctypes.c_char_p], None
    return begin, end


class phase:
    """A named phase of the job, for a `with` statement or as a decorator of a function.

    Phases nest and may repeat, and those with one name add up. Without the preload nothing happens.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of a phase must be a str, not {type(name).__name__}")
        if not name or "\0" in name:
            raise ValueError(f"the name of a phase must be text with no NUL, not {name!r}")
        caller = sys._getframe(1)
        self._name = name.encode("utf-8", "backslashreplace")
        self._file, self._line = os.fsencode(caller.f_code.co_filename), caller.f_lineno or 0

    def __enter__(self) -> None:
        library = _library()
        if library:
            library[0](self._name, self._file, self._line)

    def __exit__(
        self,
        kind: Optional[Type[BaseException]],
        error: Optional[BaseException],
        traceback: Optional[TracebackType],
    ) -> None:
        library = _library()
        if library:
            # By name, since generators and asyncio's tasks leave their phases in any order.
            library[1](self._name)

    def __call__(self, function: _Function) -> _Function:
        def plain(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return await function(*arguments, **keywords)

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        return cast(_Function, functools.wraps(function)(awaited if flags & _COROUTINE else plain))
