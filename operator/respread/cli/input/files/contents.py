"""Decodes the files given to `plan` into the model's objects."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from respread.cli.input.files import dumps
from respread.cli.input.files.limits import FileError
from respread.cli.input.files.manifests import Manifest, NoKind, manifests
from respread.cli.input.files.relevance import may_matter
from respread.cli.input.files.sources import Source, sources
from respread.kube import decode
from respread.kube.decode.ours import pause as decode_pause
from respread.model import marks
from respread.model.objects import Node, Pod
from respread.model.pause import PAUSE_NAME
from respread.model.policy import InvalidPolicy, Policy
from respread.model.records import Record
from respread.model.snapshot import Item, Snapshot

_USUAL_POD_LIMIT = 110
_POLICY_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_METADATA_FIELDS = (
    *("name", "namespace", "labels", "annotations", "generateName", "uid", "resourceVersion"),
    *("generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
    *("ownerReferences", "finalizers", "managedFields", "selfLink"),
)


class Found(NamedTuple):
    item: Item
    kind: str
    source: Source
    unplaced: bool  # it needs a namespace, and names none


class _PodStatus(msgspec.Struct):
    phase: str | None = None
    conditions: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


_pod_status = msgspec.json.Decoder(_PodStatus | None).decode


@dataclass
class Contents:
    """Collects the objects, the Lease and the warnings of all files."""

    operator_namespace: str
    found: list[Found] = field(default_factory=list)
    lease: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def describes_cluster(self) -> bool:
        """A Namespace beside a policy is part of its install, not of a saved cluster."""
        return any(found.kind not in (*marks.POLICY_KINDS, "Namespace") for found in self.found)

    def likely_namespace(self) -> str:
        """For objects that name none: the only one that the files speak of, else `default`."""
        placed = [found for found in self.found if not found.unplaced]
        pods = [found for found in self.found if found.kind == "Pod"]
        if pods and not any(found.unplaced for found in pods):
            placed = pods
        elif pods:
            placed = [found for found in placed if found.kind == marks.KIND]
        named = {getattr(found.item, "namespace", "") for found in placed} - {""}
        return named.pop() if len(named) == 1 else "default"

    def snapshot(self, namespace: str) -> Snapshot:
        """As with `kubectl apply`, the later of two copies of an object stands."""
        snapshot = Snapshot()
        for item, kind, source, unplaced in self.found:
            if unplaced:
                item = _placed(item, namespace)
            old = snapshot.current(item)
            if (
                isinstance(old, Policy)
                and isinstance(item, Policy)
                and bool(old.uid) != bool(item.uid)
            ):
                item = edited(old, item) if old.uid else edited(item, old)
            elif old is not None and old != item:
                name = item.group if isinstance(item, Record) else item.name
                self.warnings.append(
                    f"{kind} {name} is given twice; the last, in {source}, is used"
                )
            snapshot.put(item)
        return snapshot


def edited(
    stored: Policy | InvalidPolicy, manifest: Policy | InvalidPolicy
) -> Policy | InvalidPolicy:
    """The stored policy as it would be once the manifest is applied."""
    changed = getattr(stored, "spec", None) != getattr(manifest, "spec", None)
    return replace(manifest, uid=stored.uid, generation=stored.generation + changed)


def read(arguments: Iterable[str], operator_namespace: str = marks.SYSTEM_NAMESPACE) -> Contents:
    contents = Contents(operator_namespace)
    for source in sources(arguments):
        try:
            _add_file(contents, source)
        except (FileError, decode.DecodeError, msgspec.DecodeError) as error:
            raise FileError(f"{source}: {error}") from None
        except MemoryError:
            raise FileError(f"{source}: too large for this machine's memory") from None
    return contents


def _add_file(contents: Contents, source: Source) -> None:
    objects, text = 0, source.read()
    if dumps.has_logs(text):
        text = dumps.without_logs(text)
        contents.warnings.append(f"{source} {dumps.INCOMPLETE}")
    try:
        for manifest in manifests(text):
            objects += 1
            _add(contents, manifest, source)
    except FileError as error:
        no_object = isinstance(error, NoKind) and not objects
        if source.named or (not no_object and may_matter(text)):
            raise
        why = "it holds no Kubernetes object" if no_object else f"it cannot be read ({error})"
        contents.warnings.append(f"{source} was skipped: {why}")
    else:
        if not objects and source.named:
            contents.warnings.append(f"{source} holds no object")


def _add(contents: Contents, manifest: Manifest, source: Source) -> None:
    group = manifest.api_version.rpartition("/")[0]
    kind = decode.KINDS.get(manifest.kind)
    ours = manifest.namespace == contents.operator_namespace
    item: Item
    if group == marks.GROUP or manifest.kind.lower() in map(str.lower, marks.POLICY_KINDS):
        item, unplaced = _policy(manifest), manifest.kind == marks.KIND and not manifest.namespace
    # Other groups have kinds called Node, Service and StatefulSet too.
    elif kind and group in ("", "extensions", kind.api_version.rpartition("/")[0]):
        decoded = _decoded(kind, manifest)
        if manifest.kind == "Pod" and not decoded.uid and _is_helm_hook(manifest):
            return
        item = _completed(decoded, manifest)
        unplaced = kind.namespaced and not manifest.namespace
    elif ours and (manifest.kind, manifest.name) == ("ConfigMap", PAUSE_NAME):
        item, unplaced = decode_pause(msgspec.json.decode(manifest.raw)), False
        if not item.active(time.time()):
            return
    elif ours and manifest.kind == "ConfigMap" and marks.RECORD.encode() in bytes(manifest.raw):
        try:
            item, unplaced = decode.record(msgspec.json.decode(manifest.raw)), False
        except decode.DecodeError as error:
            contents.warnings.append(f"{source}: {error}")
            return
    else:
        if ours and (manifest.kind, manifest.name) == ("Lease", marks.LEASE):
            contents.lease = msgspec.json.decode(manifest.raw)
        return
    if manifest.document.conflict:
        raise FileError(manifest.document.conflict)
    if not manifest.name:
        raise FileError(f"{manifest.document.where}a {manifest.kind} has no metadata.name")
    contents.found.append(Found(item, manifest.kind, source, unplaced))


def _policy(manifest: Manifest) -> Policy:
    title = f"{manifest.kind} {manifest.name}".strip()
    if manifest.api_version != marks.API_VERSION or manifest.kind not in marks.POLICY_KINDS:
        kinds = " or ".join(marks.POLICY_KINDS)
        raise FileError(f"{title}: a policy has apiVersion {marks.API_VERSION}, kind {kinds}")
    obj = msgspec.json.decode(manifest.raw) | {"kind": manifest.kind}  # a list's items may omit it
    unknown = [key for key in obj if key not in _POLICY_FIELDS]
    unknown += [f"metadata.{k}" for k in obj.get("metadata") or () if k not in _METADATA_FIELDS]
    if unknown:
        raise FileError(f"{title}: {unknown[0][:64]}: unknown field; check its spelling and indent")
    policy = decode.policy(obj)
    if isinstance(policy, InvalidPolicy):
        raise FileError(f"{title}: {policy.error}")
    return policy


def _decoded(kind: decode.Kind, manifest: Manifest) -> decode.Decoded:
    try:
        return kind.decode(manifest.raw)
    except decode.DecodeError as error:
        # With no name, only its place tells which object is meant.
        where = "" if manifest.name else manifest.document.where
        raise decode.DecodeError(f"{where}{error}") from None


def _is_helm_hook(manifest: Manifest) -> bool:
    """`helm template` prints hooks, such as a chart's test pod, which are no part of a release."""
    metadata = msgspec.json.decode(manifest.raw)["metadata"]
    return "helm.sh/hook" in (metadata.get("annotations") or ())


def _completed(decoded: decode.Decoded, manifest: Manifest) -> Item:
    """Gives a hand-written pod or node what a kubelet would have."""
    item = decoded.item
    if isinstance(item, Pod) and item.node and not item.ready and _silent_on_readiness(manifest):
        return replace(item, ready_since=item.created)
    if isinstance(item, Node) and not decoded.uid and "pods" not in item.allocatable:
        return replace(item, allocatable={**item.allocatable, "pods": _USUAL_POD_LIMIT})
    return item


def _silent_on_readiness(manifest: Manifest) -> bool:
    """A kubelet never reports a pod as Running without its conditions."""
    status = _pod_status(manifest.status) if len(manifest.status) else None
    return status is None or (status.phase in (None, "Running") and not len(status.conditions))


def _placed(item: Item, namespace: str) -> Item:
    if isinstance(item, Pod) and item.uid == f"{item.namespace}/{item.name}":
        item = replace(item, uid=f"{namespace}/{item.name}")
    return replace(item, namespace=namespace)
