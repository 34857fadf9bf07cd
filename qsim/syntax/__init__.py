"""The two small languages that users write: model formulas and arithmetic expressions."""
