# A commented study to start from.
#   qsim plan study.yaml        check it, and estimate the time
#   qsim run study.yaml         run it; a second run adds only what is missing
#   qsim report results/study   tables and figures
name: study                 # results go to results/NAME
seed: 1
replications: 20
tau: [0.1, 0.5, 0.9]
formula: y ~ s(x1..x4) + treated + site   # s(x) is lin(x) + sm(x), which are selected separately

functions:                  # for use in any scenario
  wave(x): standardize(sin(pi * x))       # mean 0 and variance 1 over the population

scenarios:
  - name: wiggly
    n: [200, 1000]          # a list is a grid axis: every combination is run
    n_test: 5000
    parameters:             # your own names, for use in expressions; these may be lists too
      strength: 1
    covariates:
      x1..x4: uniform(-2, 2)
      treated: bernoulli(0.4)
      site: categorical(3)  # levels a, b, c
    # correlation:
    #   x1..x4: ar(0.5)
    # map: {column: region, regions: 100}   # for mrf(region); expressions may use its centroids u and v
    location: x1 + strength * wave(x2) + 0.5 * treated    # y = location + scale * error
    scale: exp(0.3 * x3)
    error: normal           # or t(3), laplace, standardize(chisq(3)), [normal, t(3)], ...
    # informative: lin(x1) + s(x2)          # by default derived from the truth, for each tau

methods:                    # `qsim methods` lists them with their options
  - name: nbpss
    # alpha: [0.05, 0.1]    # a grid axis here too
  - name: boosting
    label: boost            # optional; lets one method appear twice
  # - name: my_method.py:fit

# reference: nbpss          # the method that losses are centred on; by default the first
# metrics: [crossing, local_calibration, my_metric.py:worst_error]
# timeout: 600              # seconds for one fit
# slurm: {time: 12:00:00, partition: normal}
