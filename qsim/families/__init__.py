"""Losses that boosting can minimise: each gives its start, its gradient and its risk."""
