"""Follows the remedies that status names, a whole table at once.

Each remedy gets a `Site`: a namespace and nodes of its own, with the workload and policy `web`.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

from respread.sandbox.builders import deployment, policy
from respread.sandbox.nodes import NOT_READY, node, readiness
from respread.sandbox.objects import ZONE, condition, is_ready, is_terminating, node_of
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.cluster import Cluster
from tests.e2e.risk_cases import volume

CLAIMS = "persistentvolumeclaims"
BUDGETS = "poddisruptionbudgets"
ONE_CPU = {"requests": {"cpu": "1"}}


class Remedy(NamedTuple):
    words: str
    change: Callable  # of a `Site`
    after: str = "a1 b1"  # the node of each Ready pod, once it has helped


class Case(NamedTuple):
    cause: str  # one message has these words and those of each remedy
    remedies: list[Remedy]
    # A name's letter is the node's zone, and x is none. The values are keywords of `node`.
    nodes: dict = {"a1": {}, "b1": {}}  # noqa: RUF012
    layout: str = "a1 a1"
    pods: dict = {}  # noqa: RUF012
    policy: dict = {}  # noqa: RUF012
    build: Callable = deployment
    placed: bool = True  # False: `first` makes the pods
    first: tuple = ()  # changes that come before the pods
    then: tuple = ()  # and those that come between the pods and the policy


class Site(Cluster):
    def __init__(self, cluster, case, remedy):
        super().__init__(cluster.sandbox)
        self.cleanup, self.case, self.remedy = cluster.cleanup, case, remedy

    def __repr__(self):
        return f"{self.namespace} ({self.case.cause}: {self.remedy.words})"

    def host(self, name):
        return f"{self.namespace}-{name}"

    def node(self, name, labels=None, **options):
        zone = None if name[0] == "x" else name[0]
        labels = {"pool": self.namespace, **(labels or {})}
        return node(self.host(name), zone, labels=labels, **options)

    def workload(self, name="web", build=None, **changes):
        """The case's workload, which keeps to the site's nodes."""
        options = copy.deepcopy(self.case.pods | changes)
        options.setdefault("pod_spec", {}).setdefault("nodeSelector", {})["pool"] = self.namespace
        return (build or self.case.build)(name, **options)

    def put(self, workload, layout):
        hosts = [self.host(name) for name in layout.split()]
        self.place(workload, {host: hosts.count(host) for host in hosts}, wait=False)


# Changes


def add_node(name, **options):
    return lambda site: site.api.create(site.node(name, **options))


def edit_node(name, patch, **options):
    return lambda site: site.api.patch("nodes", site.host(name), patch, **options)


def label(name, labels):
    return edit_node(name, {"metadata": {"labels": labels}})


def taint(name, key):
    return lambda site: site.nodes.taint(site.host(name), key)


def untaint(name):
    return edit_node(name, {"spec": {"taints": None}})


def cordon(name, cordoned=True):
    return edit_node(name, {"spec": {"unschedulable": cordoned}})


def set_ready(name, ready=True):
    status = {"status": {"conditions": [readiness(ready)]}}
    return edit_node(name, status, subresource="status", how="strategic")


def drain(name):
    def change(site):
        def allowed():
            return all(each["status"]["disruptionsAllowed"] for each in site.list(BUDGETS))

        # kubectl would wait 5 s after a refusal.
        wait_for(allowed, "the budget to allow an eviction")
        site.kubectl("drain", site.host(name), "--timeout=60s")

    return change


def delete_node(name):
    return lambda site: site.nodes.remove(site.host(name))


def apply(*manifests):
    return lambda site: site.apply(*manifests)


def edit(resource, name, patch):
    return lambda site: site.patch(resource, name, patch)


def delete(resource, name):
    return lambda site: site.delete(resource, name)


def set_policy(**spec):
    return edit("spreadpolicies", "web", {"spec": spec})


def scale(replicas, kind="Deployment"):
    return edit(kind, "web", {"spec": {"replicas": replicas}})


def redeploy(**changes):
    """Applies the workload again, with other keywords for its builder."""

    def change(site):
        workload = site.workload(**changes)
        workload["spec"]["replicas"] = site.get(workload["kind"], "web")["spec"]["replicas"]
        site.apply(workload)

    return change


def restart():
    return redeploy(annotations={"kubectl.kubernetes.io/restartedAt": "now"})


def neighbour(layout, name="other", **options):
    return lambda site: site.put(site.workload(name, deployment, **options), layout)


def together(*changes):
    return lambda site: [change(site) for change in changes]


def storage(name, zones="ab", mode="ReadWriteMany"):
    """Makes a claim, and its volume in these zones."""

    def change(site):
        disk, claim = volume(site.host(f"{name}-{zones}"), zones, mode)
        site.apply(disk, claim | {"metadata": {"name": name}})
        wait_for(lambda: site.get(CLAIMS, name)["status"]["phase"] == "Bound", "a bound claim")

    return change


def follow(cluster, cases, between=lambda: None):
    """Sees each remedy given, makes that change, and sees the cause gone and the pods in place."""
    sites = [Site(cluster, case, remedy) for case in cases for remedy in case.remedies]
    _set_up(cluster, sites)

    def about_the_cause(site, seen):
        return [each for each in map(str.lower, seen.messages) if site.case.cause.lower() in each]

    def advised(site, seen):
        return any(site.remedy.words.lower() in each for each in about_the_cause(site, seen))

    before = _wait(cluster, sites, advised, "the advice")
    for site in sites:
        site.remedy.change(site)
    between()

    def helped(site, seen):
        return (
            seen.layout == site.remedy.after
            and (seen.balanced or seen.layout != site.case.layout)
            and seen.messages
            and not about_the_cause(site, seen)
        )

    assert [site for site in sites if helped(site, before[site])] == []
    _wait(cluster, sites, helped, "the remedies to help")


def _set_up(cluster, sites):
    cluster.nodes.add(
        site.node(name, **options) for site in sites for name, options in site.case.nodes.items()
    )
    for site in sites:
        together(*site.case.first)(site)
    _wait_for_controllers(cluster.api)
    for site in sites:
        if site.case.placed:
            site.put(site.workload(), site.case.layout)
    _wait(cluster, sites, lambda site, seen: seen.layout == site.case.layout, "the pods")
    for site in sites:
        together(*site.case.then)(site)
    _wait_for_controllers(cluster.api)
    for site in sites:
        site.apply(policy(**{"constraints": [ZONE]} | site.case.policy))


def _wait_for_controllers(api):
    def in_step(each):
        return is_ready(each) != any(t["key"] == NOT_READY for t in each["spec"].get("taints", []))

    def counted(budget):
        return budget["status"].get("observedGeneration")

    wait_for(lambda: all(map(in_step, api.list("nodes"))), "the nodes' taints")
    wait_for(lambda: all(map(counted, api.list(BUDGETS))), "the budgets' counts")


class _Seen(NamedTuple):
    layout: str
    balanced: bool
    messages: list[str]  # none while the status is behind the spec


def _wait(cluster, sites, reached, what):
    """Waits until each site has been seen to reach that, and returns what was seen then."""
    seen, waiting = {}, list(sites)

    def look():
        pods = cluster.api.list("pods", labels="app=web")
        policies = cluster.api.list("spreadpolicies", fields="metadata.name=web")
        policies = {each["metadata"]["namespace"]: each for each in policies}
        seen.update({site: _see(site, pods, policies.get(site.namespace)) for site in waiting})
        waiting[:] = [site for site in waiting if not reached(site, seen[site])]
        return not waiting

    wait_for(look, what, 120, describe=lambda: "".join(f"\n{s}: {seen[s]}" for s in waiting))
    return seen


def _see(site, pods, stored):
    own = (pod for pod in pods if pod["metadata"]["namespace"] == site.namespace)
    hosts = (node_of(pod) for pod in own if is_ready(pod) and not is_terminating(pod))
    layout = " ".join(sorted(host.removeprefix(site.host("")) for host in hosts))
    status = stored.get("status", {}) if stored else {}
    if not stored or status.get("observedGeneration") != stored["metadata"]["generation"]:
        return _Seen(layout, False, [])
    balanced = condition(stored, "Balanced")
    messages = [balanced["message"]]
    for group in status.get("groups", []):
        messages += [group["message"], *group.get("advice", [])]
        messages += [blocker["message"] for blocker in group.get("blockers", [])]
    return _Seen(layout, balanced["status"] == "True", list(dict.fromkeys(messages)))
