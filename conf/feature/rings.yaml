# @package experiment.feature
_target_: mrfjax.icpc.Rings
scales: [0, 1, 2, 4]
