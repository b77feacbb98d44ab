"""What a model looks at: the choices that section 2.5 of the paper fills in."""

import math

import equinox as eqx


class Recipe(eqx.Module):
    """The settings of a model. `paper` describes them."""

    radius: float = eqx.field(static=True, converter=float)
    context_radius: float = eqx.field(static=True, converter=float)
    position: bool = eqx.field(static=True, converter=bool)

    def __check_init__(self) -> None:
        if not 0 <= self.radius < math.inf:
            raise ValueError(f"radius is {self.radius}; expected a finite number of pixels, 0 or more")
        if not 1 <= self.context_radius < math.inf:
            raise ValueError(
                f"context_radius is {self.context_radius}; expected a finite number of pixels, 1 or more, "
                "so that the context holds a neighbour"
            )


def paper(radius: float = 1.0, context_radius: float = 1.0, position: bool = True) -> Recipe:
    """The paper's recipe: within-class whitening, then the nearest neighbour, in both stages.

    Args:
        radius: r. The grey values within this many pixels are features.
        context_radius: rho. The labels within this many pixels are the context.
        position: whether a pixel's coordinates are features too.
    """
    return Recipe(radius, context_radius, position)
