"""Reading the API's plain objects."""

from datetime import UTC, datetime, timedelta

from respread.sandbox.api import Object

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"


def condition(item: Object, kind: str) -> Object:
    """The status condition of this type, or {}."""
    conditions = item.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == kind), {})


def is_terminating(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def is_finished(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_ready(item: Object) -> bool:
    """For a pod or a node: Ready, and not terminating."""
    return condition(item, "Ready").get("status") == "True" and not is_terminating(item)


def node_of(pod: Object) -> str:
    """The pod's node, or "" while it has none."""
    return str(pod["spec"].get("nodeName", ""))


def is_counted(pod: Object) -> bool:
    """Whether kube-scheduler counts the pod towards a spread."""
    return bool(node_of(pod)) and not is_terminating(pod) and not is_finished(pod)


def timestamp(seconds_ago: float = 0) -> str:
    return (datetime.now(UTC) - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")
