"""From the arguments of `-f` to UTF-8 text."""

import codecs
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from respread.cli.files.limits import MAX_BYTES, MIB, FileError

_SUFFIXES = (".yaml", ".yml", ".json")
_TOO_LARGE = f"larger than {MAX_BYTES // MIB} MiB, which is the limit"
# UTF-32 goes first: its mark starts as that of UTF-16 does.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Source(NamedTuple):
    path: str
    named: bool = True  # False: it was only found in a folder

    def __str__(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def read(self) -> bytes:
        try:
            if self.path == "-":
                if sys.stdin is None:
                    raise FileError("it is closed")
                return _text(sys.stdin.buffer)
            with open(self.path, "rb") as stream:
                found = os.fstat(stream.fileno())
                if stat.S_ISREG(found.st_mode) and found.st_size > MAX_BYTES:
                    raise FileError(_TOO_LARGE)
                return _text(stream)
        except OSError as error:
            raise FileError(error.strerror or str(error)) from None


def sources(arguments: Iterable[str]) -> Iterator[Source]:
    for argument in dict.fromkeys(arguments):
        if argument == "-" or not os.path.isdir(argument):
            yield Source(argument)
        elif found := list(_walk(argument)):
            yield from found
        else:
            raise FileError(f"{argument}: the folder has no {', '.join(_SUFFIXES)} file")


def _walk(top: str) -> Iterator[Source]:
    def refuse(error: OSError) -> None:
        raise FileError(f"{error.filename}: {error.strerror}")

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(folder, name)
            if name.lower().endswith(_SUFFIXES) and name[0] != "." and os.path.isfile(path):
                yield Source(str(path), named=False)


def _text(stream: BinaryIO) -> bytes:
    start = stream.read(4096)
    encoding = _encoding(start)
    chunks, size = [start], len(start)
    while chunk := stream.read(16 * MIB):
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_BYTES:
            raise FileError(_TOO_LARGE)
    data = b"".join(chunks)
    chunks.clear()
    if not data.isascii() or encoding != "utf-8":
        # All that planning reads is ASCII, so a comment in some code page does no harm.
        # Files that were joined end to end have a byte order mark at every seam.
        data = data.decode(encoding, "replace").encode().replace(codecs.BOM_UTF8, b"")
    return data


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if start.startswith(b"\x1f\x8b"):
        raise FileError("it is compressed; unpack it, or pipe it through zcat into -f -")
    if b"\0" not in start:
        return "utf-8"
    match [byte == 0 for byte in start[:4]]:
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
    raise FileError("it is not text")
