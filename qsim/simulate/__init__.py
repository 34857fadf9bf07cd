"""Where a scenario's data come from, and what is true of them."""
