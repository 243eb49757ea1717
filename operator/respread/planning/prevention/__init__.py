"""Keeping skew from arising: deletion costs and injected constraints."""
