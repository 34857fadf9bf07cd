# Three correlated responses: one joint fit with the L1/2 penalty against a separate fit for each.
name: multivariate
seed: 1
replications: 100

scenarios:
  - &narrow
    name: narrow
    formula: y1..y3 ~ x1..x8
    n: [100, 200, 500]
    n_test: 2000
    covariates:
      x1..x8: normal
    correlation: ar(0.5)
    responses:
      y1: {location: 1 + 3 * x1 + 1.5 * x2 + 2 * x5}
      y2: {location: 1 + 2 * x2 - 1.5 * x5 + x8}
      y3: {location: 1 + x1 - 2 * x4}
    # Each response is fitted at its own level, and its error is shifted to have that quantile at 0.
    levels:
      - {y1: 0.5, y2: 0.5, y3: 0.5}
      - {y1: 0.25, y2: 0.5, y3: 0.75}
      - {y1: 0.75, y2: 0.5, y3: 0.25}
    error:
      - asymmetric_laplace(tau, 0.3)  # the joint model's own law
      - normal
      - t(3)
    error_correlation: ar(0.5)

  - <<: *narrow
    name: wide
    formula: y1..y3 ~ x1..x50
    n: 100
    covariates:
      x1..x50: normal
    levels: {y1: 0.25, y2: 0.5, y3: 0.75}

# Eight chains cost no more than one, so they share the 2,000 warm-up and 4,000 kept sweeps.
methods:
  - name: multivariate
    label: joint
    chains: 8
    warmup: 250
    iterations: 500
  - name: l-half
    label: separate
    preset: paper
    chains: 8
    warmup: 250
    iterations: 500
