"""The built-in methods. A new one is a `Method`, and a line here."""

BUILT_IN = {
    "nbpss": "qsim.fitters.mcmc.options:NBPSS",
    "lasso": "qsim.fitters.mcmc.options:LASSO",
    "boosting": "qsim.fitters.boosting.options:BOOSTING",
    "linear": "qsim.fitters.linear.options:LINEAR",
    "beta-boosting": "qsim.fitters.boosting.options:BETA_BOOSTING",
    "ls-boosting": "qsim.fitters.boosting.options:LEAST_SQUARES_BOOSTING",
    "l-half": "qsim.fitters.mcmc.l_half:L_HALF",
    "multivariate": "qsim.fitters.multivariate.options:MULTIVARIATE",
}
