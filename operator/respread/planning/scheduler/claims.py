"""Tells the claims that a replacement takes over from those that go with the old pod."""

from respread.model.objects import Pod


def lasting_claims(pod: Pod) -> tuple[str, ...]:
    """The pod's claims, less those of generic ephemeral volumes, which are named for it."""
    if not pod.shape.ephemeral_volumes:
        return pod.claims
    return tuple(name for name in pod.claims if not name.startswith(f"{pod.name}-"))
