"""Decodes respread's own objects: policies, move records, the pause and the Lease's settings."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from respread.kube.decode.kinds import DecodeError, cause, title, without_nulls
from respread.kube.decode.versioned import versioned
from respread.kube.decode.wire import Metadata, Object, moment
from respread.model import marks
from respread.model.cluster_policy import ClusterSpec
from respread.model.keys import qualified_name
from respread.model.pause import MAX_REASON, Pause
from respread.model.policy import InvalidPolicy, LabelSelector, Mode, Policy, Spec
from respread.model.records import FORMAT, Record
from respread.model.settings import Settings
from respread.model.validation import SpecError, parse_spec

T = TypeVar("T")


def policy(obj: Mapping[str, Any]) -> Policy | InvalidPolicy:
    """Decodes a policy of either kind. A ClusterSpreadPolicy has no namespace."""
    cluster = obj.get("kind") == marks.CLUSTER_KIND
    kind = marks.CLUSTER_KIND if cluster else marks.KIND
    try:
        meta = _metadata({"metadata": obj.get("metadata")})
    except msgspec.ValidationError as error:
        raise DecodeError(f"{title(kind, obj)}: {cause(error)}") from None
    identity: dict[str, Any] = {
        "namespace": "" if cluster else meta.namespace,
        "name": qualified_name(kind, meta.name),
        "uid": meta.uid,
        "generation": meta.generation or 1,
    }
    spec = obj.get("spec")
    try:
        return Policy(spec=parse_spec(spec, ClusterSpec if cluster else Spec), **identity)
    except SpecError as error:
        fields = spec if isinstance(spec, Mapping) else {}
        selector = _readable(fields.get("selector"), LabelSelector)
        namespaces = _readable(fields.get("namespaceSelector"), LabelSelector) if cluster else None
        return InvalidPolicy(
            error=str(error),
            selector=selector.compiled() if selector else None,
            priority=_readable(fields.get("priority"), int) or 0,
            enforcing=fields.get("mode") != Mode.OBSERVE,
            namespace_selector=namespaces.compiled() if namespaces else None,
            **identity,
        )


def _metadata(obj: Mapping[str, Any]) -> Metadata:
    try:
        return msgspec.convert(obj, Object).metadata
    except msgspec.ValidationError:
        return msgspec.convert(without_nulls(obj), Object).metadata


def _readable(value: object, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return None


def record(configmap: Mapping[str, Any]) -> Record:
    return versioned(configmap, "record", Record, FORMAT)


def pause(configmap: Mapping[str, Any]) -> Pause:
    """Decodes the pause's ConfigMap. One that cannot be read pauses until it is removed."""
    try:
        data = msgspec.convert(configmap.get("data") or {}, dict[str, str])
        until = moment(data["until"], "until") if data.get("until") else None
    except (msgspec.ValidationError, ValueError, OverflowError) as error:
        return Pause(reason=f"its ConfigMap cannot be read: {cause(error)}"[:MAX_REASON])
    # `moment` gives 0 for a year that it cannot hold.
    return Pause(reason=data.get("reason", "")[:MAX_REASON], until=until or None)


def settings_on(lease: Mapping[str, Any]) -> Settings | None:
    """Raises ValueError if they are there and cannot be read."""
    try:
        text = ((lease.get("metadata") or {}).get("annotations") or {}).get(marks.SETTINGS)
        return None if text is None else msgspec.json.decode(text, type=Settings)
    except (msgspec.DecodeError, AttributeError, TypeError) as error:
        raise ValueError(f"cannot read {marks.SETTINGS} on the operator's Lease: {error}") from None
