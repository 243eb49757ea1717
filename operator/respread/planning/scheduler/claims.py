"""Tells the claims that a replacement takes over from those that go with the old pod."""

from msgspec.structs import replace

from respread.model.objects import Pod


def lasting_claims(pod: Pod) -> tuple[str, ...]:
    """The pod's claims, less those of generic ephemeral volumes, which are named for it."""
    if not pod.shape.ephemeral_volumes:
        return pod.claims
    return tuple(name for name in pod.claims if not name.startswith(f"{pod.name}-"))


def with_lasting_claims(pod: Pod) -> Pod:
    """A replacement's ephemeral volumes will be new, so the old ones keep it off no node."""
    return replace(pod, claims=lasting_claims(pod))
