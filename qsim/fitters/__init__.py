"""The fitting methods. They see data and a formula, never the truth."""
