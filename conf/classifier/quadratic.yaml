_target_: mrfjax.icpc.Quadratic
shrinkage: 0.1
