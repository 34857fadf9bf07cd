"""Users' own code: Python functions and external commands."""
