# R's qgam beside qsim's sampler. It needs Rscript on the path, and in R: install.packages("qgam")
#   qsim run examples/qgam.yaml
name: qgam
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
  - name: command
    label: qgam
    run: Rscript qgam.R     # runs in this file's folder
    timeout: 600
    # Optional, and read by qgam.R:
    # k: 10                 # basis size of each curve
    # select: true          # penalise the lines too, so that a whole curve can vanish
    # scale: true           # let the learning rate vary with the covariates
