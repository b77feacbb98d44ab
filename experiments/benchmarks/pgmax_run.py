"""Run PGMax on the arrays in a file, and write its labels and times over them. It does not import mrfjax."""

import sys
import time

import jax
import numpy as np
from pgmax import fgraph, fgroup, infer, vgroup


def main(path: str, iterations: str) -> None:
    arrays = dict(np.load(path))
    unary = arrays["unary"].reshape(-1, len(arrays["table"]))
    start = time.perf_counter()
    variables = vgroup.NDVarArray(num_states=unary.shape[1], shape=unary.shape[:1])
    names = variables[:]
    graph = fgraph.FactorGraph(variables)
    graph.add_factors(fgroup.PairwiseFactorGroup([[names[a], names[b]] for a, b in arrays["ends"]], -arrays["table"]))
    bp = infer.build_inferer(graph.bp_state, backend="bp")

    @jax.jit
    def run(unary: jax.Array) -> jax.Array:
        messages = bp.run(bp.init(evidence_updates={variables: -unary}), num_iters=int(iterations), temperature=0.0)
        return infer.decode_map_states(bp.get_beliefs(messages))[variables]

    np.asarray(run(unary))
    middle = time.perf_counter()
    labels = np.asarray(run(unary))
    np.savez(path, labels=labels, first=middle - start, best=time.perf_counter() - middle)


if __name__ == "__main__":
    main(*sys.argv[1:])
