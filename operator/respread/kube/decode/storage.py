"""Decodes PersistentVolumes and their claims."""

from itertools import product

from msgspec import field

from respread.kube.decode.shapes import Present
from respread.kube.decode.wire import NodeSelector, Object, Wire, shared
from respread.model import marks
from respread.model.objects import Claim, Volume
from respread.model.selector import Labels, NodeTerm, Requirement, Selector

_SUCCESSORS = {
    "failure-domain.beta.kubernetes.io/zone": marks.ZONE,
    "failure-domain.beta.kubernetes.io/region": marks.REGION,
}
_PLACE_LABELS = (marks.ZONE, marks.REGION, *_SUCCESSORS)

AllOf = tuple[Requirement, ...]


class ClaimSpec(Wire):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class ClaimStatus(Wire):
    phase: str = "Bound"


class WireClaim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)


def claim(wire: WireClaim) -> Claim:
    return Claim(
        namespace=shared(wire.metadata.namespace),
        name=wire.metadata.name,
        volume=(wire.status.phase == "Bound" and wire.spec.volume_name) or None,
        access_modes=shared(wire.spec.access_modes),
        terminating=wire.metadata.terminating,
        owner=wire.metadata.controller,
    )


class VolumeAffinity(Wire):
    required: NodeSelector | None = None


class VolumeSpec(Wire):
    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)
    host_path: Present | None = None


class WireVolume(Object):
    spec: VolumeSpec = field(default_factory=VolumeSpec)


def volume(wire: WireVolume) -> Volume:
    required = wire.spec.node_affinity.required
    terms = required.compiled() if required else None
    if places := _places(wire.metadata.labels):
        # An empty term matches no node, and must not come alive by gaining requirements.
        bases = [NodeTerm()] if terms is None else [term for term in terms if term != NodeTerm()]
        terms = tuple(
            NodeTerm(Selector.of({}, *base.labels.requirements, *place), base.fields)
            for base, place in product(bases, places)
        )
    return Volume(
        name=wire.metadata.name,
        node_affinity=shared(terms),
        host_path=wire.spec.host_path is not None,
        terminating=wire.metadata.terminating,
    )


def _places(labels: Labels) -> list[AllOf]:
    """The ways in which a node can satisfy a volume's zone and region labels."""
    choices: list[list[AllOf]] = []
    for key in _PLACE_LABELS:
        values = tuple(sorted(value.strip() for value in labels.get(key, "").split("__")))
        if all(values):
            ways: list[AllOf] = [(Requirement(key, "In", values),)]
            if key in _SUCCESSORS:
                newer = Requirement(_SUCCESSORS[key], "In", values)
                ways.append((Requirement(key, "DoesNotExist"), newer))
            choices.append(ways)
    if not choices:
        return []
    # The scheduler takes a node with none of these labels to be in a cluster of one zone.
    unlabelled = tuple(Requirement(key, "DoesNotExist") for key in _PLACE_LABELS)
    return [*(sum(ways, ()) for ways in product(*choices)), unlabelled]
