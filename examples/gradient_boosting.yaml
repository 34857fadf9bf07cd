# Boosted trees from scikit-learn beside two of qsim's own methods.
#   pip install scikit-learn
#   qsim run examples/gradient_boosting.yaml
name: gradient-boosting
seed: 1
replications: 10
tau: [0.1, 0.5, 0.9]
formula: y ~ s(x1..x4)

scenarios:
  - name: wiggly
    n: 500
    covariates: {x1..x4: "uniform(-2, 2)"}
    location: x1 + sin(pi * x2)
    scale: exp(0.3 * x3)
    error: normal

methods:
  - name: nbpss
  - name: boosting
  - name: gradient_boosting.py:fit    # the path starts at this file's folder
    label: trees
    depth: [2, 4]                     # the function's keywords are its options
