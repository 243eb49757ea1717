"""Keeps pods spread over zones and hosts, with no loss of capacity."""

__version__ = "0.1.0"
