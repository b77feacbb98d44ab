# Needs the scikit-learn extra.
_target_: mrfjax.icpc.ScikitLearn
estimator:
  _target_: sklearn.ensemble.RandomForestClassifier
  n_estimators: 50
  max_depth: 12
  max_samples: null
  n_jobs: -1
