# A cost for each 2x2 square whose labels are not all equal.
_target_: mrfjax.MultiLevelLogistic
weight: 2.0
size: 4
