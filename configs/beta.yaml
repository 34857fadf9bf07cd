# A share between 0 and 1: boosted beta regression against least squares and quantile boosting.
name: beta
seed: 1
replications: 100
tau: [0.1, 0.5, 0.9]
formula: y ~ s(x1..x8)

scenarios:
  - name: shares
    family: beta
    n: [300, 1000]
    n_test: 2000
    parameters:
      base: [10, 100]   # the precision where x1 and x4 are 0
      trend: [0, 0.5]   # 0 keeps the precision constant
    covariates:
      x1..x8: uniform(-2, 2)
    mean: expit(-1 + 0.4 * x1 + 0.6 * sin(pi * x2 / 2) + 0.3 * center(x3^2))
    precision: exp(log(base) + trend * (x1 - x4))

methods:
  - name: beta-boosting
    label: beta
  - name: beta-boosting
    label: beta-fixed
    precision: constant
  - name: ls-boosting
    transform: [raw, arcsine, logit]
  - name: boosting
    label: quantile

reference: beta
