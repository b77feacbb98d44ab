_target_: mrfjax.icpc.NearestNeighbours
k: 5
