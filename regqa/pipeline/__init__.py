"""The stages, from files to files."""
