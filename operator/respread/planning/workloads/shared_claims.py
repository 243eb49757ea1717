"""Finds the pods that hold a claim which only one node can mount.

The scheduler would place another pod with that claim anywhere, but its volume would not attach.
"""

from collections.abc import Iterator

from respread.model.objects import Pod
from respread.model.snapshot import Snapshot


def _single_node(snapshot: Snapshot, namespace: str, name: str) -> bool:
    """Whether only one node at a time can mount the claim."""
    claim = snapshot.claims.find(namespace, name)
    if claim is None or claim.multi_node:
        return False
    # Access modes are not enforced for storage with no attach step, such as NFS.
    users = snapshot.mounting.on((namespace, name)).values()
    nodes = (user.node for user in users if user.ready and user.live)
    first = next(nodes, None)
    return all(node == first for node in nodes)


def sharers(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[str, Pod]]:
    """Yields each such claim of the pod, with each other bound pod that uses it."""
    for name in pod.claims:
        if _single_node(snapshot, pod.namespace, name):
            users = snapshot.mounting.on((pod.namespace, name)).values()
            yield from ((name, user) for user in users if user.uid != pod.uid)
