"""ICPC with wide context: each round has a classifier of its own, and relabels all pixels at once.

The rounds go from a coarse grid to the image's own, and each takes its context from the posterior before it.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from mrfjax.core import loop
from mrfjax.core.loop import Iterate, Progress, Status
from mrfjax.core.values import is_concrete
from mrfjax.icpc.iteration.stages import Stages


def iterate(stages: Stages, max_steps: int, progress: Progress | None) -> Iterate:
    """The state at the end holds the decisions without context and with it."""
    count = min(len(stages.model.stages), max_steps + 1)
    ending = Status.CONVERGED if count == len(stages.model.stages) else Status.MAX_STEPS
    total = sum(map(stages.num_steps, range(count)))

    def steps() -> Iterator[tuple]:
        posterior = initial = None
        for index in range(count):
            blocks = stages.in_steps(index, posterior)
            for posterior in blocks:
                if posterior is not None and index == 0:
                    initial = stages.decide(posterior, final=False)
                if posterior is not None and index == count - 1:
                    yield initial, stages.decide(posterior, final=True)
                else:
                    yield initial, posterior and posterior.maps

    def advance(iterate: Iterate, until: jax.Array) -> Iterate:
        """Rounds differ in shape, so no compiled loop can hold them. Under a transformation, all are unrolled."""
        for done, state in remaining:
            iterate = _at(state, done, ending if done == total else Status.RUNNING)
            if is_concrete(state) and done == until:
                break
            if not is_concrete(state) and callable(progress):
                # The callback takes a result only so that it waits for the round.
                jax.debug.callback(lambda _, done=done: progress(done, total, 0.0), jax.tree.leaves(state)[-1].max())
        return jax.block_until_ready(iterate) if is_concrete(iterate) else iterate

    remaining = enumerate(steps(), 1)
    final = loop.run(advance, _at((), 0, Status.RUNNING), total, progress)
    return final._replace(num_steps=jnp.int32(count - 1), status=jnp.int32(ending))


def _at(state: tuple, done: int, status: Status) -> Iterate:
    """With its counts on the host, where they can be read under `jit` too."""
    return Iterate(state, *np.array([0, done, status], np.int32))
