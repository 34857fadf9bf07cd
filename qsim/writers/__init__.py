"""Put results out: files that appear whole, tables that a spreadsheet can open, and figures as text."""
