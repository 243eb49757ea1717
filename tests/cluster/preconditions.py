"""What the checks need of a cluster. Nothing here writes."""

from collections import Counter, defaultdict
from typing import NamedTuple

import msgspec

from respread.cli.input.lease import lease_path, operator_of
from respread.cli.input.pause import read_pause
from respread.kube.decode.ours import settings_on
from respread.kube.reads import ReadError
from respread.model import marks
from respread.model.settings import Settings
from respread.sandbox.objects import is_ready
from tests.cluster.namespace import CheckFailed


class Nodes(NamedTuple):
    zones: tuple[str, str]
    labels: dict[str, str]


def leader(reader, namespace):
    """Returns the name of the operator's leader, if it is able to move pods."""
    lease = _find(reader, lease_path(namespace))
    if lease is None:
        raise CheckFailed(
            f"no operator has run in {namespace}: install it, or pass --operator-namespace"
        )
    operator = operator_of(lease, reader.now())
    if not operator.leader:
        raise CheckFailed(f"no operator is running in {namespace}: no replica holds its Lease")
    try:
        settings = settings_on(lease) or Settings()
    except ValueError as error:
        raise CheckFailed(str(error)) from None
    if settings.paused:
        raise CheckFailed("the operator is paused by its flag --paused, and would move nothing")
    if pause := read_pause(reader, namespace):
        raise CheckFailed(f"the operator is {pause}, and would move nothing: `respread resume`")
    if not settings.webhook:
        raise CheckFailed("the operator serves no webhook, which these checks need")
    return operator.leader


def nodes_to_use(reader, named_zones):
    """Picks one architecture, which a move would keep to, and its two largest zones."""
    by_architecture = defaultdict(Counter)
    for node in reader.list("/api/v1/nodes", msgspec.json.decode).items:
        labels = node["metadata"].get("labels", {})
        zone = labels.get(marks.ZONE)
        if zone and _takes_pods(node) and (not named_zones or zone in named_zones):
            by_architecture[labels.get(marks.ARCH, "")][zone] += 1
    architecture, zones = max(
        sorted(by_architecture.items()), key=lambda pair: len(pair[1]), default=("", {})
    )
    if len(zones) < 2:
        raise CheckFailed(
            f"too few zones: two values of {marks.ZONE} need a Ready Linux node with no cordon or"
            f" taint, of one architecture; found {', '.join(zones) or 'none'}"
        )
    largest = sorted(zones, key=lambda zone: (-zones[zone], zone))[:2]
    labels = {marks.OS: "linux"} | ({marks.ARCH: architecture} if architecture else {})
    return Nodes(tuple(named_zones or largest), labels)


def assigns_users(reader):
    """OpenShift gives each pod a UID, and refuses one of our choice."""
    return _find(reader, "/apis/security.openshift.io/v1") is not None


def _takes_pods(node):
    spec = node["spec"]
    return (
        is_ready(node)
        and node["metadata"]["labels"].get(marks.OS) == "linux"
        and not spec.get("unschedulable")
        and all(taint["effect"] == "PreferNoSchedule" for taint in spec.get("taints", ()))
    )


def _find(reader, path):
    try:
        return reader.get(path)
    except ReadError as error:
        if error.status != 404:
            raise
        return None
