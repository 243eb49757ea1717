"""From a file's text to the Kubernetes objects in it, with lists opened."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from respread.cli.files import json_text, yaml_text
from respread.cli.files.limits import FileError
from respread.cli.files.yaml_text import Document

_LOOKS_LIKE_JSON = re.compile(rb"\s*[\[{]")


class NoKind(FileError):
    """Something that is no Kubernetes object, such as a chart's values."""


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
        # Only its line and conflict are kept, so that the parsed value can be freed.
        yield from _opened(_raw(document.value), document._replace(value=None), "", "")


def _documents(text: bytes) -> Iterator[Document]:
    if not _LOOKS_LIKE_JSON.match(text):
        return yaml_text.documents(text)
    if len(text) > json_text.EDITED_BY_HAND:
        return json_text.documents(text)
    try:
        return iter(list(json_text.documents(text)))
    except json_text.JsonSyntaxError as as_json:
        try:
            return iter(list(yaml_text.documents(text)))
        except FileError as as_yaml:
            raise (as_json if re.match(rb'[\s\[{]*["/]', text) else as_yaml) from None


def _raw(value: Any) -> msgspec.Raw:
    if isinstance(value, msgspec.Raw):
        return value
    try:
        return msgspec.Raw(msgspec.json.encode(value))
    except UnicodeEncodeError:
        raise FileError("a string has half of a surrogate pair") from None


def _opened(
    raw: msgspec.Raw, document: Document, api_version: str, kind: str
) -> Iterator[Manifest]:
    """`api_version` and `kind` are those that a typed list, such as PodList, gives its items."""
    where = document.where
    first = bytes(memoryview(raw)[:1])
    if first == b"n":  # an empty document
        return
    if first == b"[":
        for entry in _entries(raw) or ():
            yield from _opened(entry, document, api_version, kind)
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
        for entry in entries or ():
            yield from _opened(entry, document, api_version if kind else "", kind)
    elif kind:
        names = header.metadata or _Names()
        namespace, name = str(names.namespace or ""), str(names.name or "")
        yield Manifest(api_version, kind, namespace, name, header.status, raw, document)
    elif len(raw) > len(b"{}"):
        raise NoKind(f"{where}an object has no `kind`")
