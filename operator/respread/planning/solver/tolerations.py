"""Words the taints that keep pods off a node, and the tolerations that would let them stay."""

import json
from collections.abc import Sequence

from respread.model.shape import Taint
from respread.planning.scheduler.topology import NodeCriteria


def taints_named(taints: Sequence[Taint]) -> str:
    return " and ".join(f"{taint.key}:{taint.effect}" for taint in taints)


def to_tolerate(taints: Sequence[Taint], criteria: NodeCriteria) -> str:
    """Returns the changes to the pods' spec, as an imperative."""
    tolerations = [
        {
            "key": taint.key,
            **({"value": taint.value} if taint.value else {}),
            "effect": taint.effect,
        }
        for taint in taints
        if not criteria.tolerates(taint)
    ]
    steps = [f"add tolerations: {json.dumps(tolerations)}"] if tolerations else []
    if timed := [taint.key for taint in taints if criteria.tolerates(taint)]:
        steps.append(f"remove tolerationSeconds from the toleration of {' and '.join(timed)}")
    return ", and ".join(steps)
