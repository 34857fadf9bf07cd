"""Summaries, figures and HTML reports, of studies and of single fits."""
