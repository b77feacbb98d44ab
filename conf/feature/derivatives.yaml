# @package experiment.feature
_target_: mrfjax.icpc.GaussianDerivatives
scales: [1, 2, 4, 8]
