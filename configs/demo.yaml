# A small study that runs in well under a minute: three methods select among twelve effects.
name: demo
seed: 1
replications: 8
tau: [0.1, 0.5, 0.9]
formula: y ~ s(x1..x6)

scenarios:
  - name: wiggly
    n: [200, 500]
    n_test: 2000
    covariates:
      x1..x6: uniform(-2, 2)
    location: x1 + sin(pi * x2)
    scale: 1 + 0.4 * x3  # so x3 matters in the tails, but not at the median; x4..x6 are noise
    error: normal

methods:
  - name: nbpss
  - name: lasso
  - name: boosting
    preset: paper
