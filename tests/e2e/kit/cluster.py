"""One test's view of the sandbox: an empty cluster and a namespace of its own."""

import itertools
from collections import Counter
from contextlib import ExitStack

from respread.control.moves.undo import LOWEST_COST
from respread.kube.client import Api
from respread.kube.resources.webhook import PROBE_ANSWER, PROBE_POD
from respread.model.marks import DELETION_COST
from respread.sandbox import placing
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.autoscaler import Autoscaler
from respread.sandbox.install import SERVICE_ACCOUNT
from respread.sandbox.kubelets import READY_AFTER
from respread.sandbox.nodes import node
from respread.sandbox.objects import ZONE, condition, is_counted, is_ready, is_terminating, node_of
from respread.sandbox.recorder import Recorder
from respread.sandbox.waiting import wait_for
from respread.sandbox.webhook import ForeignWebhook

OUR_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/respread"

_serial = itertools.count(1)


def name_of(item):
    """The name of an object; a name is returned as it is."""
    return item if isinstance(item, str) else item["metadata"]["name"]


class Cluster:
    """Methods work in `namespace`; `within` gives the same view of another one."""

    def __init__(self, sandbox, namespace=None):
        self.sandbox = sandbox
        self.api = sandbox.api
        self.nodes = sandbox.nodes
        self.audit = sandbox.audit
        self.kubeconfig = sandbox.kubeconfig
        self.cleanup = ExitStack()
        self.namespace = namespace or self.add_namespace()

    def add_namespace(self, name=None, labels=None):
        """Return the new namespace's name. Reusing an earlier test's name costs some seconds."""
        name = name or f"test-{next(_serial)}"
        old = self.api.find("namespaces", name)
        if old and is_terminating(old):
            wait_for(lambda: not self.api.find("namespaces", name), f"the old {name} to go")
        self.sandbox.add_namespace(name, labels)
        return name

    def as_operator(self, agent, server=None):
        """The operator's own client and account, for `async with`."""
        kubeconfig = self.sandbox.kubeconfig_for(SYSTEM_NAMESPACE, SERVICE_ACCOUNT, server)
        return Api.connect(str(kubeconfig), None, agent)

    def within(self, namespace):
        view = Cluster(self.sandbox, namespace)
        view.cleanup = self.cleanup
        return view

    # Nodes. `self.nodes` has set_ready, cordon, taint, untaint and remove.

    def add_node(self, name, zone=None, **options):
        self.nodes.add([node(name, zone, **options)])

    def add_zones(self, zones="abc", nodes=1, **options):
        """Add nodes a1, a2, ... b1, ...; `zones` may map each zone to its number of nodes."""
        counts = zones if isinstance(zones, dict) else dict.fromkeys(zones, nodes)
        made = [
            node(f"{zone}{number + 1}", zone, **options)
            for zone, count in counts.items()
            for number in range(count)
        ]
        self.nodes.add(made)
        return [name_of(each) for each in made]

    def add_webhook(self, **options):
        """A `ForeignWebhook` for this namespace's pods, until its `stop` or the test's end."""
        return self.cleanup.enter_context(ForeignWebhook(self.sandbox, self.namespace, **options))

    def autoscale(self, *groups, **options):
        """Run an `Autoscaler` over these `NodeGroup`s until the test ends."""
        return self.cleanup.enter_context(Autoscaler(self.sandbox, groups, **options))

    # Objects

    def kubectl(self, *args, input=None, check=True):
        return self.sandbox.kubectl("-n", self.namespace, *args, input=input, check=check)

    def apply(self, *manifests):
        """Apply each, and return the last as stored."""
        return [self.api.apply(manifest, self.namespace) for manifest in manifests][-1]

    def get(self, resource, name):
        return self.api.get(resource, name_of(name), self.namespace)

    def find(self, resource, name):
        return self.api.find(resource, name_of(name), self.namespace)

    def list(self, resource, **selectors):
        return self.api.list(resource, self.namespace, **selectors)

    def patch(self, resource, name, patch, **options):
        return self.api.patch(resource, name_of(name), patch, self.namespace, **options)

    def delete(self, resource, name, **options):
        self.api.delete(resource, name_of(name), self.namespace, **options)

    def events(self, reason=None, on_workload=False):
        """A move's Events are on its policy and on its workload. Only one copy is returned."""

        def is_workloads_copy(event):
            group = event["involvedObject"].get("apiVersion", "").partition("/")[0]
            return event.get("source", {}).get("component") == "respread" and group != "respread.io"

        found = self.list("events", fields=f"reason={reason}" if reason else "")
        return [event for event in found if is_workloads_copy(event) == on_workload]

    # Workloads

    def place(self, workload, layout, wait=True):
        return placing.place(self.sandbox, workload, layout, self.namespace, wait=wait)

    def scale(self, name, replicas, kind="Deployment"):
        self.patch(kind, name, {"spec": {"replicas": replicas}})

    def wait_available(self, name="web", kind="Deployment", timeout=90):
        return placing.wait_available(self.api, kind, name_of(name), self.namespace, timeout)

    def pods(self, app=None, terminating=False):
        pods = self.list("pods", labels=f"app={app}" if app else "")
        return [pod for pod in pods if terminating or not is_terminating(pod)]

    def pending(self, app=None):
        return [pod for pod in self.pods(app) if not node_of(pod)]

    def spread(self, app="web", key=ZONE):
        """Pods per domain as the scheduler counts them, with 0 for a domain that has only nodes."""
        domain_of = {name_of(n): n["metadata"]["labels"].get(key) for n in self.api.list("nodes")}
        counts = Counter(domain_of.get(node_of(pod)) for pod in self.pods(app) if is_counted(pod))
        return {domain: counts[domain] for domain in sorted(set(domain_of.values()) - {None})}

    def wait_spread(self, app, expected, key=ZONE, timeout=None):
        """`expected` is what `spread` returns, or just its counts in any order.

        With no `timeout`, each step has a minute: many moves take long on a busy machine.
        """
        seen = []

        def reached(counts):
            if isinstance(expected, dict):
                return counts == expected
            return sorted(counts.values()) == sorted(expected)

        def advanced():
            counts = self.spread(app, key)
            return counts if reached(counts) or (timeout is None and counts not in seen) else None

        what, describe = f"{app} at {expected}", lambda: self.spread(app, key)
        while not reached(counts := wait_for(advanced, what, timeout or 60, describe=describe)):
            seen.append(counts)

    def record(self, app="web"):
        """Start a `Recorder` of the app's pods, which runs until the test ends."""
        recorder = Recorder(self.api, self.namespace, f"app={app}").start()
        self.cleanup.callback(recorder.stop, catch_up=False)
        return recorder

    # Kubelets

    def hold_readiness(self):
        self.sandbox.kubelets.hold_readiness(self.namespace)

    def release_readiness(self):
        self.sandbox.kubelets.release_readiness(self.namespace)

    def hold_termination(self):
        self.sandbox.kubelets.hold_termination(self.namespace)

    def release_termination(self):
        self.sandbox.kubelets.release_termination(self.namespace)

    def set_pod_ready(self, pod, ready):
        """Fail or pass one bound pod's readiness probe."""
        annotations = {READY_AFTER: "0" if ready else "never"}
        self.patch("pods", pod, {"metadata": {"annotations": annotations}})
        wait_for(lambda: is_ready(self.get("pods", pod)) == ready, f"{name_of(pod)} Ready={ready}")

    # Policies

    def status(self, policy="web"):
        return self.get("spreadpolicies", policy).get("status", {})

    def wait_reason(self, policy, reason, timeout=60, type="Balanced"):
        """Wait for a reason, or one of several, on the current spec, and return the condition."""
        reasons = [reason] if isinstance(reason, str) else reason

        def reached():
            stored = self.get("spreadpolicies", policy)
            observed = stored.get("status", {}).get("observedGeneration")
            found = condition(stored, type)
            current = observed == stored["metadata"]["generation"]
            return found if current and found.get("reason") in reasons else None

        what = f"{type} of policy {name_of(policy)} to be {' or '.join(reasons)}"
        return wait_for(reached, what, timeout, describe=lambda: self.status(policy))

    def wait_webhook(self, timeout=60):
        """Wait until the API server sends this namespace's new pods to the operator."""
        probe = ("run", PROBE_POD, "--image=probe", "--dry-run=server")
        wait_for(
            lambda: PROBE_ANSWER in self.kubectl(*probe, check=False).stderr, "the webhook", timeout
        )

    def moving_records(self):
        return self.api.list("configmaps", SYSTEM_NAMESPACE, labels="respread.io/moving=true")

    def leftovers(self):
        """Every mark of the operator's in the whole cluster, one line each."""
        found = []
        for pod in self.api.list("pods"):
            metadata = pod["metadata"]
            gates = [gate["name"] for gate in pod["spec"].get("schedulingGates", [])]
            marks = [
                ("label", "respread.io/released", metadata.get("labels", {})),
                ("label", "respread.io/placeholder-for", metadata.get("labels", {})),
                ("gate", "respread.io/steering", gates),
                ("annotation", "respread.io/deletion-cost", metadata.get("annotations", {})),
            ]
            where = f"pod {metadata['namespace']}/{metadata['name']}"
            if metadata.get("annotations", {}).get(DELETION_COST) == str(LOWEST_COST):
                found.append(f"{where}: the deletion cost of an undo")
            found += [f"{where}: {kind} {mark}" for kind, mark, held in marks if mark in held]
        for each in self.api.list("nodes"):
            if any(taint["key"] == OUR_TAINT for taint in each["spec"].get("taints", [])):
                found.append(f"node {name_of(each)}: taint {OUR_TAINT}")
        records = self.moving_records()
        return found + [f"record {name_of(record)}: moving" for record in records]

    def wait_no_leftovers(self, timeout=60):
        wait_for(lambda: not self.leftovers(), "no leftovers", timeout, describe=self.leftovers)
