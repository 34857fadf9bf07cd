"""Componentwise gradient boosting: one driver, which takes a family."""
