"""Bayesian quantile regression of several responses at once, with the L1/2 prior."""
