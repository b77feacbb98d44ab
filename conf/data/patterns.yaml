# Wu and Chung's bars and circles.
defaults:
  - /typed/patterns@_here_
  - _self_

kinds: [bar, circle]
widths: [3, 6]
snr: [2, 3, 4, 5]
shape: [32, 32]
