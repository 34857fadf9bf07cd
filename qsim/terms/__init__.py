"""Terms of an additive predictor. Each is a basis, a penalty and its null space, and knows no prior."""
