"""`progress=True`: a bar for any function that reports its steps."""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")

_BAR_WIDTH = 20
# A line that wraps cannot be redrawn, and terminals have at least 80 columns.
_LINE_WIDTH = 79


def with_progress_bar(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Turn the function's `progress=True` into a callback that draws on standard error, and False into None."""

    def draw(text: str, end: str = "") -> None:
        # A carriage return is the one control that terminals and notebooks share, with no widgets to install.
        print(f"\r{function.__name__}: {text}".ljust(_LINE_WIDTH), end=end, file=sys.stderr, flush=True)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Output:
        if kwargs.get("progress") is False:
            del kwargs["progress"]
        if kwargs.get("progress") is not True:
            return function(*args, **kwargs)
        start = time.monotonic()

        def report(done: int, most: int, measure: float) -> None:
            bar = "#" * (_BAR_WIDTH * done // max(most, 1))
            draw(f"[{bar:.<{_BAR_WIDTH}}] step {done} of at most {most}, {time.monotonic() - start:.1f} s")

        draw("starting")
        kwargs["progress"], ending = report, "stopped"
        try:
            result = function(*args, **kwargs)
            ending = "done"
        finally:
            draw(f"{ending} after {time.monotonic() - start:.1f} s", end="\n")
        return result

    return run
