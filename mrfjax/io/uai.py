"""Markov networks in the format of the UAI competitions."""

import gzip
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrfjax.io.image import MAX_VOXELS, FileError, blaming

if TYPE_CHECKING:
    from mrfjax.energies.mrf import MRF


def read_uai(path: str | os.PathLike) -> "MRF":
    """The energy that is minus the logarithm of a `.uai` or `.uai.gz` file's product of tables.

    An entry of zero costs infinity, and so do the labels that a variable lacks beside the one with the most.
    """
    from mrfjax.energies.hyperedges import Hyperedges
    from mrfjax.energies.mrf import MRF

    path = Path(path)
    with blaming(path, "read"), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        sizes, factors = _parse(iter(file.read().decode("utf-8-sig").split()))

    num_labels, groups = max(sizes), defaultdict(list)
    if len(sizes) * num_labels + sum(num_labels ** len(sites) for sites, _ in factors) > MAX_VOXELS:
        raise FileError(f"{path}: padded to {num_labels} labels, its tables exceed {MAX_VOXELS:,} entries")
    unary = np.where(np.arange(num_labels) < np.array(sizes)[:, None], 0, np.inf)
    for sites, table in factors:
        with np.errstate(divide="ignore"):
            costs = -np.log(table)
        if len(sites) > 1:
            # Only the unary costs forbid a missing label, so that the table keeps its range and any metric.
            groups[len(sites)].append((sites, np.pad(costs, [(0, num_labels - size) for size in table.shape], "edge")))
        elif sites:
            unary[sites[0], : len(costs)] += costs
        else:
            unary[0] += costs
    priors = (Hyperedges(np.stack([t for _, t in group]), np.array([s for s, _ in group])) for group in groups.values())
    return MRF(unary, *priors)


def _parse(words: Iterator[str]) -> tuple[list[int], list[tuple[list[int], np.ndarray]]]:
    """Each variable's number of labels, and each factor's variables and table."""

    def take(count: int) -> list[str]:
        taken = list(itertools.islice(words, count))
        if len(taken) < count:
            raise ValueError("it ends too soon")
        return taken

    def counted() -> list[str]:
        return take(int(*take(1)))

    if (kind := take(1)[0]).upper() not in ("MARKOV", "BAYES"):
        raise ValueError(f"it starts with {kind[:20]!r}, not MARKOV or BAYES")
    sizes = list(map(int, counted()))
    if min(sizes, default=0) < 1:
        raise ValueError("it needs at least one variable, and a label for each")
    scopes = [list(map(int, counted())) for _ in range(int(*take(1)))]
    factors = []
    for number, sites in enumerate(scopes):
        if len(set(sites)) < len(sites) or not all(0 <= site < len(sizes) for site in sites):
            raise ValueError(f"factor {number} needs distinct variables from 0 to {len(sizes) - 1}, but has {sites}")
        shape, table = [sizes[site] for site in sites], np.array(counted(), float)
        if table.size != math.prod(shape):
            raise ValueError(f"factor {number} needs {math.prod(shape)} entries, but has {table.size}")
        if not np.all((table >= 0) & (table < np.inf)):
            raise ValueError(f"factor {number} has an entry that is negative or not finite; logarithms are not read")
        factors.append((sites, table.reshape(shape)))
    if (extra := next(words, None)) is not None:
        raise ValueError(f"it goes on after its last table, with {extra[:20]!r}")
    return sizes, factors
