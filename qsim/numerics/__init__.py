"""Compilation, SIMD lanes, random draws and linear algebra. Nothing here knows of models."""
