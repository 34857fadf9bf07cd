"""Plain values that the layers above pass to one another."""
