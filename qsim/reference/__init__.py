"""Help with writing configs: templates, JSON Schemas for editors, and the manual's page of keys."""
