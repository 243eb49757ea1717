"""Generators of the files that are derived from the source. Run `python -m tools.generate`."""
