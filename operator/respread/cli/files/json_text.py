"""JSON: one document, or several in a row as `jq` prints them."""

import json
import re
from array import array
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import msgspec

from respread.cli.files.limits import MAX_DEPTH, MIB, TOO_DEEP, FileError
from respread.cli.files.yaml_text import Document

# Above this size a file is a program's dump, and is not searched for repeated keys.
EDITED_BY_HAND = 8 * MIB

_SPACE = re.compile(r"\s*")
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class JsonSyntaxError(FileError):
    """It may still be YAML."""


def documents(text: bytes) -> Iterator[Document]:
    _check_depth(text)
    if len(text) > EDITED_BY_HAND:
        try:
            yield Document(msgspec.json.decode(text, type=msgspec.Raw))
            return
        except msgspec.DecodeError as error:
            if "trailing characters" not in str(error):
                raise JsonSyntaxError(f"not valid JSON: {error}") from None
    yield from _stream(text.decode())


def _stream(text: str) -> Iterator[Document]:
    conflicts: list[str] = []

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            conflicts.extend(key for key, value in pairs if found[key] != value)
        return found

    decoder = json.JSONDecoder(object_pairs_hook=mapping, parse_constant=str)
    line, counted, at = 1, 0, 0
    while (at := _skip_space(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            problem = "it ends too early" if cut else error.msg
            raise JsonSyntaxError(f"line {error.lineno}: not valid JSON: {problem}") from None
        except ValueError:
            raise FileError("a number has too many digits") from None
        twice = [f"the key {key[:64]!r} is given twice, with different values" for key in conflicts]
        yield Document(value, line, next(iter(twice), None))
        conflicts.clear()


def _skip_space(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    return found.end() if found else at


def _check_depth(text: bytes) -> None:
    """Counts brackets outside strings, with no Python step for each byte."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    skeleton = text.translate(None, _NO_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(skeleton.split(b'"')[::2])
    if max(accumulate(array("b", brackets.translate(_STEPS))), default=0) > MAX_DEPTH:
        raise FileError(TOO_DEEP)
