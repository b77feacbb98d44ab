# Wu and Chung's Eq. 4, which counts each edge from both ends.
_target_: mrfjax.Potts
weight: 2.0
neighbours: null
