"""Words that the solver's messages share."""

from collections.abc import Iterable, Mapping, Sequence

from respread.model import marks
from respread.model.group import Group, Rule
from respread.model.objects import Pod
from respread.model.policy import PrewarmMode
from respread.planning.workloads.protections import Protection

_MAX_NAMED = 3
_NOUNS = {marks.ZONE: "zone", marks.REGION: "region", marks.HOSTNAME: "node"}
_OTHER_WORKLOAD = Protection(
    "is counted by the pods' own constraint, but belongs to another workload",
    "narrow that constraint's labelSelector, or give the policy constraints of its own",
)


def few(names: Iterable[str]) -> str:
    """Joins names for a message, listing at most three."""
    ordered = sorted(set(names))
    if len(ordered) > _MAX_NAMED:
        return f"{', '.join(ordered[:_MAX_NAMED])} and {len(ordered) - _MAX_NAMED} more"
    return " and ".join(filter(None, (", ".join(ordered[:-1]), *ordered[-1:])))


def domains_named(key: str, names: Iterable[str]) -> str:
    distinct = set(names)
    plural = "s" if len(distinct) > 1 else ""
    return f"{_NOUNS.get(key, f'{key} domain')}{plural} {few(distinct)}"


def volumes_keep(pods: Sequence[Pod], refusal: str = "") -> str:
    cause = f" ({refusal})" if refusal else ""
    remedy = (
        "Move the data to a volume where the pod should run, or use storage that every domain"
        " can reach."
    )
    if any(pod.shape.ephemeral_volumes for pod in pods):
        remedy += " If it is a generic ephemeral volume, delete the pod: the next gets its own."
    return f"Volumes keep {few(pod.name for pod in pods)} from moving{cause}. {remedy}"


def protection_of(pods: list[Pod], protections: Mapping[str, Protection | None]) -> tuple[str, str]:
    """Returns why the first of these pods is protected, and a message for them all."""
    first, *others = sorted({pod.name for pod in pods})
    protection = protections.get(first) or _OTHER_WORKLOAD
    also = f" Also protected: {few(others)}." if others else ""
    remedy = protection.remedy[0].upper() + protection.remedy[1:]
    return protection.why, f"Pod {first} {protection.why}.{also} {remedy}."


def or_prewarm(group: Group, rule: Rule) -> str:
    off = group.policy.spec.prewarm.mode is PrewarmMode.NEVER
    if off and rule.topology_key != marks.HOSTNAME:
        return ", or set spec.prewarm.mode to OnDemand to ask an autoscaler"
    return ""
