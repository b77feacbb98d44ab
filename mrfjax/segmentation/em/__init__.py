"""The pure core of `segment`: EM for Gaussian classes under a bias field and a Potts prior."""
