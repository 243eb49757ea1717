"""The operator's and the autoscaler's parts in prewarming, on a planner test's cluster."""

from collections import Counter

from msgspec.structs import replace

from respread.model import marks
from respread.model.marks import ZONE
from respread.model.objects import Owner
from respread.model.selector import Selector
from tests.planning.builders import NOW, plan_for


def warming(cluster, mode="OnDemand", domains="abc", **prewarm):
    first, *rest = [{"topologyKey": c.topology_key} for c in cluster.policy().spec.constraints]
    constraints = [first | {"domains": list(domains)}, *rest]
    return cluster.changing_policy(constraints=constraints, prewarm={"mode": mode, **prewarm})


def wanted(cluster, now=NOW):
    """Placeholders per domain."""
    return Counter(each.domain for each in plan_for(cluster, now=now).placeholders)


def names(cluster, now=NOW):
    return [each.name for each in plan_for(cluster, now=now).placeholders]


def present(cluster):
    pods = cluster.snapshot.pods.on(cluster.namespace).values()
    return sorted((pod for pod in pods if pod.placeholder), key=lambda pod: pod.name)


def reconcile(cluster, now=NOW):
    """Makes and deletes placeholders as the plan asks."""
    placeholders = plan_for(cluster, now=now).placeholders
    keep = {each.name for each in placeholders}
    cluster.remove(*(pod for pod in present(cluster) if pod.name not in keep))
    policy = Owner(marks.KIND, "web", cluster.policy().uid, marks.API_VERSION)
    for each in placeholders:
        if not each.exists:
            domain = Selector.of({each.topology_key: each.domain}).requirements
            selector = Selector((*each.shape.node_selector.requirements, *domain))
            shape = replace(each.shape, node_selector=selector)
            cluster.with_pod(
                each.name, None, labels=each.labels, shape=shape, owner=policy, created=now
            )
    return cluster


def node_arrives(cluster, name, room=1, **fields):
    """A node in the zone that its name starts with. Waiting placeholders fill it."""
    cluster.with_node(name, name[0], **fields).with_room(name, room)
    waiting = [p for p in plan_for(cluster).placeholders if p.exists and p.node is None]
    for each in [p for p in waiting if (p.topology_key, p.domain) == (ZONE, name[0])][:room]:
        cluster.put(replace(cluster.pod(each.name), node=name))
    return cluster
