"""Keeps text from the cluster from acting on a terminal, a log, a metric or an Event."""


def plain(text: str) -> str:
    """Control characters, and those that reorder or hide text, are spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
