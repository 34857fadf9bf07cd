"""Exact linear quantile regression, the baseline."""
