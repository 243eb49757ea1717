"""Parses YAML with PyYAML, with the types that Kubernetes means and within the limits."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec
import yaml

from respread.cli.input.files import limits
from respread.cli.input.files.limits import MAX_YAML_BYTES, MIB, TOO_DEEP, Document, FileError
from respread.kube.decode.yaml_loader import YamlLoader

# In and under these keys, an unquoted 1.10, 007 or `no` can only be meant as it is written.
_HOLD_TEXT = {
    *("labels", "annotations", "matchLabels", "nodeSelector", "selector", "data", "values"),
    *("domains", "namespaces", "matchLabelKeys", "mismatchLabelKeys"),
}
_ARE_TEXT = {
    *("name", "namespace", "uid", "resourceVersion", "key", "value", "topologyKey", "message"),
    *("nodeName", "nominatedNodeName", "claimName", "volumeName", "priorityClassName"),
    *("currentRevision", "updateRevision", "reason"),
}
_STR, _NULL, _BOOL, _INT, _FLOAT, _MERGE, _SEQ, _MAP = (
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "null", "bool", "int", "float", "merge", "seq", "map")
)
# kubectl's forms. Unlike PyYAML's, they leave dates and 22:00 as text, and take 1e3 for a number.
_FORMS = {
    _NULL: "|~|null|Null|NULL",
    _BOOL: "[yYnN]|[yY]es|YES|[nN]o|NO|[tT]rue|TRUE|[fF]alse|FALSE|[oO]n|ON|[oO]ff|OFF",
    _INT: "[-+]?(0[0-7]{0,30}|[1-9][0-9_]{0,30}|0x[0-9a-fA-F]{1,16})",
    _FLOAT: r"[-+]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?",
    _MERGE: "<<",
}
_FORM = re.compile("|".join(f"(?P<{tag[18:]}>{form})" for tag, form in _FORMS.items()))


def documents(text: bytes) -> Iterator[Document]:
    if len(text) > MAX_YAML_BYTES:
        raise FileError(
            f"larger than {MAX_YAML_BYTES // MIB} MiB, the limit for YAML; save it with -o json"
        )
    try:
        loader = _Loader(text)
        while loader.check_node():
            loader.conflict = None
            node: Any = loader.get_node()
            yield Document(loader.as_json(node), node.start_mark.line + 1, loader.conflict)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        # libyaml looks ahead, and so may meet its own, higher limit before we meet ours.
        deep = "nesting depth" in str(error.problem)
        problem = TOO_DEEP if deep else f"not valid YAML: {error.problem}{_hint(text, line)}"
        raise FileError(f"line {line + 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position)
        binary = "; it is not text: if it is compressed, pipe it through zcat into -f -"
        hint = binary if b"\0" in text else ""
        raise FileError(f"line {line + 1}: not valid YAML: {error.reason}{hint}") from None


def _hint(text: bytes, line: int) -> str:
    """Names what an editor or a copy from a web page left in the YAML. `line` counts from 0."""
    nearby = b"\n".join(text.split(b"\n", line + 1)[max(line - 1, 0) : line + 1])
    if b"```" in nearby:
        return "; remove the Markdown fence"
    if "\N{NO-BREAK SPACE}".encode() in nearby:
        return "; this line or the one before has a no-break space"
    if re.search(rb"(?m)^ *\t", nearby):
        return "; indent with spaces, not tabs"
    return ""


class _Loader(YamlLoader):
    """Checks each of the composer's steps as it is taken."""

    bool_values: ClassVar = yaml.SafeLoader.bool_values | {"y": True, "n": False}

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self.conflict: str | None = None
        self._keys: list[str | None] = [None]  # those that lead to the node being composed
        self._aliased = 0

    def as_json(self, node: Any) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self.construct_document(node)))

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        keys = self._keys
        is_key = index is None and parent is not None
        key = index.value if type(index) is yaml.ScalarNode else None
        if type(event) is yaml.AliasEvent:
            node = self.anchors.get(event.anchor)
            if node is None or node.end_mark is None:
                raise _at(event, f"the alias *{event.anchor:.64} has no finished anchor before it")
            self._count(node, len(keys), event)
        elif len(keys) > limits.MAX_DEPTH and type(event) is not yaml.ScalarEvent:
            raise _at(event, TOO_DEEP)
        elif event.anchor:
            self.anchors.pop(event.anchor, None)  # kubectl lets a name be given again
        keys.append(key)
        node = super().compose_node(parent, index)
        keys.pop()
        if type(node) is yaml.ScalarNode:
            if node.tag == _STR:
                return node
            return self._typed(node, is_key, key, keys[-1])
        if is_key:
            raise _at(node, "a key is not text; if this is a template, render it first")
        node.tag = _SEQ if type(node) is yaml.SequenceNode else _MAP
        if node.tag == _MAP and type(event) is not yaml.AliasEvent:
            self._check_keys(node, top=parent is None)
        if keys == [None, None, "items"] and type(index) is int:
            # An item of a List takes a hundredth of the memory as JSON.
            return yaml.ScalarNode(_STR, self.as_json(node), node.start_mark, node.end_mark)
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        form = kind is yaml.ScalarNode and implicit[0] and _FORM.fullmatch(value)
        return f"tag:yaml.org,2002:{form.lastgroup}" if form else _STR

    def _typed(self, node: Any, is_key: bool, key: str | None, under: str | None) -> Any:
        """Returns a scalar with the type that its place calls for. An alias may share `node`."""
        tag, text = self.resolve(yaml.ScalarNode, node.value, [node.tag in _FORMS]), node.value
        if is_key:
            tag = tag if tag == _MERGE else _STR
        elif tag == _MERGE or (tag != _NULL and (key in _ARE_TEXT or under in _HOLD_TEXT)):
            tag = _STR
        elif tag == _BOOL and key == "status":  # of a condition
            tag, text = _STR, str(self.bool_values[text.lower()])
        elif tag == _FLOAT and float(text).is_integer():  # kubectl sends 3.0 as 3
            tag, text = _INT, str(int(float(text)))
        return yaml.ScalarNode(tag, text, node.start_mark, node.end_mark)

    def _check_keys(self, mapping: Any, *, top: bool) -> None:
        """Notes a key that has two different values."""
        seen: dict[str, Any] = {}
        for key, value in mapping.value:
            first = seen.setdefault(key.value, value)
            if first is value or key.tag == _MERGE or (self.conflict and not top):
                continue
            if self.construct_document(first) != self.construct_document(value):
                twice = limits.given_twice(key.value)
                if top:
                    raise _at(key, f"{twice}; is a --- missing between two documents?")
                self.conflict = str(_at(key, twice))

    def _count(self, node: Any, depth: int, alias: Any) -> None:
        """Holds what an alias stands for against the limits."""
        scalar = type(node) is yaml.ScalarNode
        self._aliased += 4 + (len(node.value) if scalar else 0)
        if self._aliased > (most := limits.MAX_ALIASED_BYTES):
            raise _at(alias, f"aliases add more than {most // MIB} MiB, the limit")
        if depth > limits.MAX_DEPTH and not scalar:
            raise _at(alias, TOO_DEEP)
        for entry in () if scalar else node.value:
            for child in entry if type(entry) is tuple else (entry,):
                self._count(child, depth + 1, alias)


def _at(place: Any, problem: str) -> FileError:
    return FileError(f"line {place.start_mark.line + 1}: {problem}")
