"""What users write: YAML configs, model formulas and arithmetic expressions."""
