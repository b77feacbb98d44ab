_target_: mrfjax.TruncatedLinear
weight: 1.0
cutoff: 2.0
neighbours: null
