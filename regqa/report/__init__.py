"""The report page, and pictures."""
