"""Finds the pods that hold a claim which only one node can mount.

The scheduler would place another pod with that claim anywhere, but its volume would not attach.
"""

from collections.abc import Iterable, Iterator

from respread.model.objects import Claim, Pod
from respread.model.snapshot import Snapshot


def single_node(claim: Claim | None, users: Iterable[Pod]) -> bool:
    """Whether only one node at a time can mount the claim, which these pods use."""
    if claim is None or claim.multi_node:
        return False
    # Access modes are not enforced for storage with no attach step, such as NFS.
    nodes = (user.node for user in users if user.ready)
    first = next(nodes, None)
    return all(node == first for node in nodes)


def sharers(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[str, Pod]]:
    """Yields each such claim of the pod, with each other bound pod that uses it."""
    for name in pod.claims:
        claim = snapshot.claims.find(pod.namespace, name)
        users = snapshot.mounting.on((pod.namespace, name)).values()
        if single_node(claim, (user for user in users if user.live)):
            yield from ((name, user) for user in users if user.uid != pod.uid)
