"""Finds the Kubernetes objects in a file's text, and opens lists of them."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from respread.cli.input.files import json_text, yaml_text
from respread.cli.input.files.limits import Document, FileError

_MEANT_AS_JSON = re.compile(rb'\s*[\[{][\s\[{]*["/]')


class NoKind(FileError):
    """Raised for a document that is no Kubernetes object, such as a chart's values."""


class Manifest(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    status: msgspec.Raw  # empty if it has none
    raw: msgspec.Raw
    document: Document


class _Names(msgspec.Struct):
    name: Any = None
    namespace: Any = None


class _Header(msgspec.Struct, rename="camel"):
    api_version: str | None = None
    kind: str | None = None
    metadata: _Names | None = None
    items: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    status: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


_header = msgspec.json.Decoder(_Header).decode
_entries = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


def manifests(text: bytes) -> Iterator[Manifest]:
    for document in _documents(text):
        yield from _opened(document.raw, document._replace(raw=msgspec.Raw()), "", "")


def _documents(text: bytes) -> Iterable[Document]:
    """Parses the text as JSON, or else as YAML, which is far slower."""
    try:
        return json_text.documents(text)
    except json_text.JsonSyntaxError as error:
        if not _MEANT_AS_JSON.match(text):
            return yaml_text.documents(text)
        if len(text) <= json_text.EDITED_BY_HAND:
            with contextlib.suppress(FileError):
                return list(yaml_text.documents(text))
        raise error from None


def _opened(
    raw: msgspec.Raw, document: Document, api_version: str, kind: str
) -> Iterator[Manifest]:
    """Yields the objects in a value. A typed list hands `api_version` and `kind` to its items."""
    where = document.where
    first = bytes(memoryview(raw)[:1])
    if first == b"n":  # an empty document
        return
    if first == b"[":
        for item, entry in enumerate(_entries(raw) or (), start=1):
            yield from _opened(entry, document._replace(item=item), api_version, kind)
        return
    if first != b"{":
        raise NoKind(f"{where}not a Kubernetes object; save with `kubectl get ... -o yaml`")
    try:
        header = _header(raw)
        kind, api_version = header.kind or kind, header.api_version or api_version
        listed = kind.endswith("List") or not kind
        entries = _entries(header.items) if listed and len(header.items) else None
    except msgspec.DecodeError as error:
        raise FileError(f"{where}not a Kubernetes object: {error}".replace("`", "")) from None
    if listed and len(header.items):
        kind = kind.removesuffix("List")
        api_version = api_version if kind else ""
        for item, entry in enumerate(entries or (), start=1):
            yield from _opened(entry, document._replace(item=item), api_version, kind)
    elif kind:
        names = header.metadata or _Names()
        namespace, name = str(names.namespace or ""), str(names.name or "")
        yield Manifest(api_version, kind, namespace, name, header.status, raw, document)
    elif len(raw) > len(b"{}"):
        raise NoKind(f"{where}an object has no `kind`")
