"""Reads from the operator's Lease whether a replica leads."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from respread.kube.decode.wire import moment
from respread.model import marks


class Operator(msgspec.Struct, frozen=True):
    state: Literal["Leading", "Absent", "Unknown"]  # Unknown: the Lease may not be read
    leader: str | None = None


def lease_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{marks.LEASE}"


def operator_of(lease: Mapping[str, Any], now: float) -> Operator:
    spec = lease.get("spec") or {}
    expires = moment(spec.get("renewTime"), "renewTime") + (spec.get("leaseDurationSeconds") or 0)
    holder = spec.get("holderIdentity")
    return Operator("Leading", holder) if holder and expires > now else Operator("Absent")
