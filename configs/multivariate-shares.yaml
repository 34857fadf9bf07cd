# Is each joint fit on its quantile? The share of fresh rows below it, with and without the correction.
name: multivariate-shares
seed: 1
replications: 10

scenarios:
  - name: shifted
    formula: y1..y3 ~ x1..x3
    n: 3000
    n_test: 10000
    covariates:
      x1..x3: uniform(-2, 2)
    responses:
      y1: {location: 1 + 3 * x1}
      y2: {location: 1 + 2 * x2}
      y3: {location: 1 + x1 - 2 * x2}
    levels:
      - {y1: 0.25, y2: 0.5, y3: 0.75}
      - {y1: 0.05, y2: 0.1, y3: 0.9}
    error: [normal, t(3), chisq(3)]
    error_correlation: ar(0.5)

methods:
  - &joint
    name: multivariate
    label: default
    chains: 2
    warmup: 200
    iterations: 500
    thin: 5
  - <<: *joint
    label: paper
    preset: paper
