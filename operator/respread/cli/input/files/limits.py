"""The limits on a file, the error for a bad one, and the document that a good one gives."""

from typing import NamedTuple

import msgspec

MIB = 2**20
MAX_BYTES = 1024 * MIB
MAX_YAML_BYTES = 256 * MIB
MAX_DEPTH = 200
MAX_ALIASED_BYTES = 16 * MIB  # what aliases may add to one file

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit"


class FileError(Exception):
    """Says what is wrong with a file, and where."""


class Document(NamedTuple):
    """One document of a file, as JSON."""

    raw: msgspec.Raw
    line: int = 0  # 0: not known
    # A key that was given two values. It matters only if the document does.
    conflict: str | None = None
    item: int = 0  # which of a list's items is meant, from 1; its own line is not known

    @property
    def where(self) -> str:
        line = f"line {self.line}: " if self.line else ""
        return f"{line}item {self.item} of the list: " if self.item else line


def given_twice(key: str) -> str:
    return f"the key {key[:64]!r} is given twice, with different values"
