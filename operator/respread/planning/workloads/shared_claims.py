"""Finds the pods that hold a claim which only one node can mount.

The scheduler would place another pod with that claim anywhere, but its volume would not attach.
"""

from collections.abc import Iterator

from respread.model.objects import Pod
from respread.model.snapshot import Snapshot


def sharers(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[str, Pod]]:
    """Yields each such claim of the pod, with each other bound pod that uses it."""
    for name in pod.claims:
        claim = snapshot.claims.find(pod.namespace, name)
        if claim is None or claim.multi_node:
            continue
        users = snapshot.mounting.on((pod.namespace, name)).values()
        # Access modes are not enforced for storage with no attach step, such as NFS.
        if len({user.node for user in users if user.ready and user.live}) < 2:
            yield from ((name, user) for user in users if user.uid != pod.uid)
