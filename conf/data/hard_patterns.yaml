# The two hardest images of Wu and Chung's Table 1.
defaults:
  - patterns
  - _self_

widths: [3]
snr: [2]
