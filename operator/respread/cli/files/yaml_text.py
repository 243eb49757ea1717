"""YAML as Kubernetes means it, built from libyaml's events so that limits hold as it is read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import yaml

from respread.cli.files.limits import (
    MAX_ALIASED_BYTES,
    MAX_DEPTH,
    MAX_YAML_BYTES,
    MIB,
    TOO_DEEP,
    FileError,
)

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

# Here an unquoted 1.10, 007 or `no` can only be meant as it is written.
_HOLD_TEXT = frozenset(
    (
        "labels",
        "annotations",
        "matchLabels",
        "nodeSelector",
        "selector",
        "data",
        "values",
        "domains",
        "namespaces",
        "matchLabelKeys",
        "mismatchLabelKeys",
    )
)
_ARE_TEXT = frozenset(
    (
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "key",
        "value",
        "topologyKey",
        "message",
        "nodeName",
        "nominatedNodeName",
        "claimName",
        "volumeName",
        "priorityClassName",
        "currentRevision",
        "updateRevision",
        "reason",
    )
)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEANS = {
    spelling(word): value
    for value, words in ((True, "true yes on y"), (False, "false no off n"))
    for word in words.split()
    for spelling in (str.lower, str.title, str.upper)
}
_NUMBER = re.compile(
    r"[-+]?(?:(?P<octal>0[0-7]{1,30})|(?P<whole>[0-9][0-9_]{0,30})|(?P<based>0x[0-9a-fA-F]{1,16})"
    r"|(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?)"
)
_TYPED = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))


class Document(NamedTuple):
    value: Any
    line: int = 0  # 0: not known
    # A key that was given two values. It matters only if the document does.
    conflict: str | None = None

    @property
    def where(self) -> str:
        return f"line {self.line}: " if self.line else ""


class _Anchored(NamedTuple):
    value: Any
    size: int
    height: int


@dataclass(slots=True)
class _Open:
    """A mapping or a list whose end is yet to come."""

    value: Any
    under: str | None  # its key in its parent
    anchor: str | None
    began: int
    key: str | None = None
    height: int = 1
    merges: list[Any] | None = None


def documents(text: bytes) -> Iterator[Document]:
    if len(text) > MAX_YAML_BYTES:
        raise FileError(
            f"larger than {MAX_YAML_BYTES // MIB} MiB, the limit for YAML; save it with -o json"
        )
    try:
        yield from _Builder().documents(_Parser(text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        # libyaml looks ahead, and so may meet its own, higher limit before we meet ours.
        deep = "nesting depth" in str(error.problem)
        problem = TOO_DEEP if deep else f"not valid YAML: {error.problem}{_hint(text, line)}"
        raise FileError(f"line {line + 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position)
        raise FileError(f"line {line + 1}: not valid YAML: {error.reason}") from None


def _hint(text: bytes, line: int) -> str:
    """For what comes along when YAML is copied from a web page. `line` counts from 0."""
    nearby = b"\n".join(text.split(b"\n", line + 1)[max(line - 1, 0) : line + 1])
    if b"```" in nearby:
        return "; remove the Markdown fence"
    if "\N{NO-BREAK SPACE}".encode() in nearby:
        return "; this line or the one before has a no-break space"
    return ""


class _Builder:
    def __init__(self) -> None:
        self._stack: list[_Open] = []
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0  # so far, with aliases written out
        self._aliased = 0
        self._conflict: str | None = None

    def documents(self, parser: Any) -> Iterator[Document]:
        line = 0
        while event := parser.get_event():
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._size += len(event.value) + 4
                if event.anchor:
                    self._anchors[event.anchor] = _Anchored(event, len(event.value) + 4, 0)
                self._scalar(event)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._open({} if kind is yaml.MappingStartEvent else [], event)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._close(event)
            elif kind is yaml.AliasEvent:
                self._alias(event)
            elif kind is yaml.DocumentStartEvent:
                self._stack = [_Open([], None, None, 0)]
                self._anchors, self._conflict = {}, None
                line = parser.peek_event().start_mark.line + 1
            elif kind is yaml.DocumentEndEvent:
                yield Document(self._stack[0].value[0], line, self._conflict)

    def _scalar(self, event: Any) -> None:
        top, text = self._stack[-1], event.value
        if top.key is None and type(top.value) is dict:
            top.key = text
        elif not (event.implicit[0] or event.tag in _TYPED):
            self._add(text, event)
        elif text in _NULLS:
            self._add(None, event)
        elif top.key in _ARE_TEXT or top.under in _HOLD_TEXT:
            self._add(text, event)
        elif top.key == "status" and text in _BOOLEANS:  # of a condition
            self._add(str(_BOOLEANS[text]), event)
        else:
            self._add(_resolved(text), event)

    def _open(self, value: Any, event: Any) -> None:
        if len(self._stack) > MAX_DEPTH:
            raise _at(event, TOO_DEEP)
        self._stack.append(_Open(value, self._stack[-1].key, event.anchor, self._size))
        self._size += 4

    def _close(self, event: Any) -> None:
        done = self._stack.pop()
        value, parent = done.value, self._stack[-1]
        for merged in done.merges or ():
            if not isinstance(merged, dict):
                raise _at(event, "<< takes a mapping, or a list of them")
            for key, entry in merged.items():
                value.setdefault(key, entry)
        if done.anchor:
            self._anchors[done.anchor] = _Anchored(value, self._size - done.began, done.height)
        parent.height = max(parent.height, done.height + 1)
        if len(self._stack) == 3 and parent.under == "items" and type(parent.value) is list:
            value = msgspec.Raw(msgspec.json.encode(value))  # a tenth of the memory
        self._add(value, event)

    def _alias(self, event: Any) -> None:
        found = self._anchors.get(event.anchor)
        if found is None:
            raise _at(event, f"the alias *{event.anchor[:64]} has no finished anchor before it")
        self._size += found.size
        self._aliased += found.size
        if self._aliased > MAX_ALIASED_BYTES:
            raise _at(event, f"aliases add more than {MAX_ALIASED_BYTES // MIB} MiB, the limit")
        if len(self._stack) - 1 + found.height > MAX_DEPTH:
            raise _at(event, TOO_DEEP)
        if found.height:
            self._stack[-1].height = max(self._stack[-1].height, found.height + 1)
            self._add(found.value, event)
        else:
            self._scalar(found.value)

    def _add(self, value: Any, event: Any) -> None:
        top = self._stack[-1]
        if type(top.value) is list:
            top.value.append(value)
            return
        key, top.key = top.key, None
        if key is None:
            raise _at(event, "a key is not text; if this is a template, render it first")
        if key == "<<":
            top.merges = top.merges or []
            top.merges += value if isinstance(value, list) else [value]
        elif top.value.setdefault(key, value) is not value and top.value[key] != value:
            twice = f"the key {key[:64]!r} is given twice, with different values"
            if len(self._stack) == 2:
                raise _at(event, f"{twice}; is a --- missing between two documents?")
            self._conflict = self._conflict or str(_at(event, twice))


def _resolved(text: str) -> Any:
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    if number["whole"]:
        return int(text.replace("_", ""))
    if number["octal"] or number["based"]:
        return int(text, 8 if number["octal"] else 16)
    # kubectl sends 3.0 as 3.
    return int(float(text)) if float(text).is_integer() else float(text)


def _at(event: Any, problem: str) -> FileError:
    return FileError(f"line {event.start_mark.line + 1}: {problem}")
