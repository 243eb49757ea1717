"""Carrying out moves: a recorded state machine that any replica can take up at any step."""
