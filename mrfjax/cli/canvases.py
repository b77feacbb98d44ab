"""Shapes to pad a folder's images to. Each new shape compiles, which takes far longer than padding does."""

import math

Shape = tuple[int, ...]

_MOST_PADDING = 1 << 19


class Canvases:
    """The shapes used so far. The first is exact, so a folder of one size is never padded."""

    def __init__(self) -> None:
        self._used: list[Shape] = []

    def around(self, shape: Shape) -> Shape:
        """The least canvas so far that suits `shape`, or else a new one."""
        roomy = tuple(1 << (length - 1).bit_length() for length in shape)
        square = tuple(max(roomy) if length > 1 else 1 for length in shape)
        choices = [*sorted(self._used, key=math.prod), square, roomy] if self._used else []
        canvas = next((canvas for canvas in choices if _suits(canvas, shape)), shape)
        if canvas not in self._used:
            self._used.append(canvas)
        return canvas


def _suits(canvas: Shape, shape: Shape) -> bool:
    if len(canvas) != len(shape) or math.prod(canvas) - math.prod(shape) > _MOST_PADDING:
        return False
    # An axis of length 1 has no border, so it must stay as it is.
    return all(wide >= length and (wide == 1) == (length == 1) for wide, length in zip(canvas, shape, strict=True))
