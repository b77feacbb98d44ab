# @package _global_
defaults:
  - /typed/refine@experiment
  - /data: shapes
  - _self_

repeats: 3

experiment:
  # The true labels are spoilt by this flaw, unless `probabilities` names a folder of yours.
  flaw: blur_and_noise
  probabilities: null
  logits: false
  # With null, `refine` chooses.
  weight: null
  scale: null
  contrast: null
  smoothness: 4.0
  smoothness_scale: null
  sharpening: null
  steps: 5
