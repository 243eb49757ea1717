"""The soak's faults. Each heals what it broke, and returns whether it took effect."""

import subprocess
import threading
from functools import partial

from respread.sandbox.api import tolerating
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.autoscaler import CANDIDATE, LEAVING
from respread.sandbox.kubelets import READY_AFTER
from respread.sandbox.pod_faults import CrashLoop, NeverReady, PullFailure, Rejection
from respread.sandbox.runner import RESPREAD
from respread.sandbox.waiting import wait_for
from respread.sandbox.webhook import Denied, add_sidecar, append_variable
from tests.e2e.soak.apps import FEWEST, MOST, START_SECONDS
from tests.e2e.soak.injector import Fault
from tests.e2e.soak.state import MAINTENANCE, VERSION

FAULTS = []
HUGE = {"cpu": "99", "memory": "1Mi"}


def fault(on, weight, **options):
    def register(inject):
        FAULTS.append(Fault(inject, on, weight, **options))
        return inject

    return register


of_an_app = partial(fault, "app")
of_a_node = partial(fault, "node", lock="node")
of_a_kubelet = partial(fault, "node", lock="kubelet")
of_the_operator = partial(fault, "operator", lock="operator", disables=True)

# Workloads and policies


@of_an_app(18, suits=lambda app: not app.memory)
def scale(strike):
    app = strike.app
    sizes = set(range(FEWEST, MOST + 1)) - {strike.world.now.workloads[app.name].replicas}
    strike.cluster.scale(app.name, strike.random.choice(sorted(sizes)), app.kind)
    return True


@of_an_app(4, suits=lambda app: not app.memory)
def rollout(strike):
    template = {"metadata": {"annotations": {VERSION: f"{strike.random.getrandbits(32):x}"}}}
    strike.cluster.patch(strike.app.kind, strike.app.name, {"spec": {"template": template}})
    return True


@of_an_app(4, lock="scale", suits=lambda app: app.hard)
def scale_out_with_a_zone_closed(strike):
    """The hard constraint keeps some new pods Pending, until the operator binds them."""
    world, cluster, app = strike.world, strike.cluster, strike.app.name
    replicas = world.now.workloads[app].replicas
    zone = min("abc", key=lambda each: world.now.zones(app)[each])
    nodes = [name for name in world.fixed_nodes if name[0] == zone]

    def is_bound_past_the_constraint():
        zones = world.now.zones(app)
        return zones.total() == replicas + 4 and max(zones.values()) - zones[zone] > 1

    for node in nodes:
        cluster.nodes.taint(node, MAINTENANCE)
    cluster.scale(app, replicas + 4)
    strike.within(5, is_bound_past_the_constraint)
    for node in nodes:
        cluster.nodes.untaint(node, MAINTENANCE)
    cluster.scale(app, replicas)
    return True


@of_an_app(4, suits=lambda app: app.memory)
def load(strike):
    """The real HPA scales the workload out or in."""
    world, app = strike.world, strike.app
    before = world.now.workloads[app.name].replicas
    world.memory[app.name] = 20 if before > 6 else 110
    scaled = strike.within(4, lambda: world.now.workloads[app.name].replicas != before)
    world.memory[app.name] = app.memory
    return scaled


@of_an_app(6, lock="policy")
def policy_edit(strike):
    app = strike.app
    edit, revert = strike.random.choice(
        [
            ({"mode": "Observe"}, {"mode": "Enforce"}),
            ({"constraints": app.constraints(max_skew=2)}, {"constraints": app.constraints()}),
            ({"priority": 1}, {"priority": 0}),
        ]
    )
    strike.cluster.patch("spreadpolicies", app.name, {"spec": edit})
    strike.last(0.2, 2)
    strike.cluster.patch("spreadpolicies", app.name, {"spec": revert})
    return True


@of_an_app(2, lock="policy")
def policy_deleted(strike):
    strike.cluster.delete("spreadpolicies", strike.app.name)
    strike.last(0.2, 2)
    strike.cluster.apply(strike.app.policy())
    return True


# Pods


@of_an_app(4)
def pod_deleted(strike):
    if pod := strike.pod:
        strike.world.removed.add(pod.uid)
        path = strike.cluster.api.path("pods", pod.name, strike.cluster.namespace)
        with tolerating(404, 409):
            return strike.cluster.api.request("DELETE", path, {"preconditions": {"uid": pod.uid}})
    return False


@of_an_app(6)
def pod_evicted(strike):
    return strike.pod and _evict(strike, strike.pod)


@of_an_app(2)
def pod_failed(strike):
    if pod := strike.pod:
        strike.world.removed.add(pod.uid)
        with tolerating(404, 409):
            strike.cluster.sandbox.kubelets.fail_pod(strike.cluster.namespace, pod.name)
            return True
    return False


@of_an_app(6)
def probe_failed(strike):
    def ready_after(value):
        annotations = {READY_AFTER: value}
        with tolerating(404, 409, 422):
            patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
            strike.cluster.patch("pods", pod.name, patch)
            return True
        return pod.uid not in strike.world.now.pods

    pod = strike.pod
    if not (pod and pod.ready and ready_after("never")):
        return False
    strike.last(0.5, 3)
    failed = pod.uid in strike.world.now.pods and not strike.world.now.is_ready(pod.uid)
    wait_for(lambda: ready_after("0"), "the foreign webhook to let the probe pass")
    return failed


def _evict(strike, pod):
    cluster = strike.cluster
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    body["deleteOptions"] = {"preconditions": {"uid": pod.uid}}
    path = cluster.api.path("pods", pod.name, cluster.namespace, "eviction")
    with tolerating(404, 409, 429):
        cluster.api.request("POST", path, body)
        strike.world.removed.add(pod.uid)
        return True
    return False


# The foreign webhook


@of_an_app(3, lock="create")
def sidecar(strike):
    return _mutate(strike, strike.world.on_create, add_sidecar({"cpu": "50m", "memory": "1Mi"}))


@of_an_app(2, lock="create")
def huge_sidecar(strike):
    """New pods fit nowhere. Those that it leaves Pending are deleted afterwards."""
    world, app = strike.world, strike.app.name
    called = _mutate(strike, world.on_create, add_sidecar(HUGE), 6)
    delete_huge_pods(strike.cluster, app)
    return called


def delete_huge_pods(cluster, app=None):
    for pod in cluster.pending(app):
        if any(c.get("resources", {}).get("requests") == HUGE for c in pod["spec"]["containers"]):
            cluster.delete("pods", pod)


@of_an_app(1, lock="create")
def creation_denied(strike):
    def deny(pod):
        raise Denied("no new pods for now")

    return _mutate(strike, strike.world.on_create, deny, 2)


@of_an_app(2, disables=True)
def patches_invalid(strike):
    return _mutate(strike, strike.world.on_update, append_variable)


def _mutate(strike, mutations, mutation, longest=4):
    calls = []
    mutations[strike.app.name] = lambda pod: (calls.append(1), mutation(pod))
    strike.last(longest / 2, longest)
    del mutations[strike.app.name]
    return calls


# Nodes


@of_a_node(4)
def cordon(strike):
    strike.cluster.nodes.cordon(strike.node)
    strike.last(0.3, 2)
    strike.cluster.nodes.cordon(strike.node, cordoned=False)
    return True


@of_a_node(1.5)
def drain(strike):
    strike.cluster.nodes.cordon(strike.node)
    for _ in range(4):  # As kubectl does, it asks again where a budget has refused.
        for pod in strike.world.now.pods.values():
            if pod.node == strike.node and pod.live:
                _evict(strike, pod)
        strike.last(0.2, 1.2)
    strike.cluster.nodes.cordon(strike.node, cordoned=False)
    return True


@of_a_node(3)
def soft_taint(strike):
    return _taint(strike, CANDIDATE, "PreferNoSchedule", 5)


@of_a_node(2)
def deletion_taint(strike):
    return _taint(strike, LEAVING, "NoSchedule", 5)


def _taint(strike, key, effect, longest):
    strike.cluster.nodes.taint(strike.node, f"{key}=1:{effect}")
    strike.last(1, longest)
    strike.cluster.nodes.untaint(strike.node, key)
    return True


@of_an_app(8, suits=lambda app: app.pool == "shrinking")
def scale_down(strike):
    """The autoscaler's wait runs out during a move. It still drains only unneeded nodes."""
    world, app = strike.world, strike.app

    def draining():
        pool = (node for node in world.now.nodes.values() if node.pool == app.pool)
        return {node.name for node in pool if LEAVING in node.taints}

    if not strike.within(5, lambda: world.now.moves(app.name)):
        return False
    before, idle = draining(), world.autoscaler.idle
    world.autoscaler.idle = 0
    began = strike.within(2, lambda: draining() - before)
    world.autoscaler.idle = idle
    return began


_outage = threading.Lock()


@fault("node", 1.5)
def node_outage(strike):
    return _fail(strike, [strike.node], 2)


@fault("node", 2)
def zone_outage(strike):
    nodes = [name for name in strike.world.fixed_nodes if name[0] == strike.node[0]]
    return _fail(strike, nodes, 8)


def _fail(strike, nodes, longest):
    if not _outage.acquire(blocking=False):
        return False
    try:
        strike.cluster.nodes.set_ready(*nodes, ready=False)
        strike.last(longest / 2, longest)
        strike.cluster.nodes.set_ready(*nodes)
    finally:
        _outage.release()
    return True


# Kubelets


@of_a_kubelet(1.5)
def never_ready(strike):
    return _hinder(strike, NeverReady())


@of_a_kubelet(1.5)
def image_unpullable(strike):
    return _hinder(strike, PullFailure())


@of_a_kubelet(1.5)
def crash_loop(strike):
    return _hinder(strike, CrashLoop())


@of_a_kubelet(1.5)
def pod_rejected(strike):
    """It ends at the first victim: a ReplicaSet makes new ones as fast as they are rejected."""
    known = {uid for uid, pod in strike.world.now.pods.items() if pod.failed}

    def rejected():
        pods = strike.world.now.pods.values()
        return any(p.failed and p.node == strike.node and p.uid not in known for p in pods)

    kubelets = strike.cluster.sandbox.kubelets
    kubelets.inject(Rejection(), node=strike.node)
    hit = strike.within(3, rejected)
    kubelets.clear_faults(strike.node)
    return hit


def _hinder(strike, pod_fault):
    """It took effect if a pod that began to start on the node is not Ready well after its time."""
    world, kubelets = strike.world, strike.cluster.sandbox.kubelets
    running = {uid for uid, pod in world.now.pods.items() if pod.ready or not pod.live}

    def starting():
        pods = (pod for pod in world.now.pods.values() if pod.node == strike.node)
        return {pod.uid for pod in pods if pod.uid not in running and not pod.ready}

    kubelets.inject(pod_fault, node=strike.node)
    victims = strike.within(3, starting)
    strike.last(3 * START_SECONDS, 3)
    hit = any(not world.now.is_ready(uid) for uid in victims)
    kubelets.clear_faults(strike.node)
    return hit and not world.healing.is_set()


# The operator and its link to the API server


@of_the_operator(2)
def operator_killed(strike):
    strike.world.operator.process.check()
    strike.world.operator.kill()
    return _restart(strike)


@of_the_operator(1.5)
def operator_terminated(strike):
    assert strike.world.operator.stop() == 0
    return _restart(strike)


@of_the_operator(0.7)
def uninstalled(strike):
    """It is killed, `respread cleanup` runs on the operator's account, and it starts again."""
    operator = strike.world.operator
    operator.kill()
    expired = {"spec": {"renewTime": "2000-01-01T00:00:00.000000Z"}}
    strike.cluster.api.patch("leases", "respread", expired, SYSTEM_NAMESPACE)
    command = [*RESPREAD, "cleanup", "--kubeconfig", str(operator.kubeconfig)]
    # It fails where it must keep a pod and its record, which the checks of leftovers allow for.
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    return _restart(strike)


def _restart(strike):
    strike.world.operator.start()
    return _recover(strike)


def _recover(strike):
    strike.world.operator.wait_ready()
    strike.world.operator.wait_leading()
    return True


@of_the_operator(1, delays=True)
def operator_frozen(strike):
    strike.world.operator.freeze()
    strike.last(0.5, 2.5)
    strike.world.operator.thaw()
    return _recover(strike)


@of_the_operator(1.5)
def api_cut(strike):
    strike.world.proxy.cut()
    strike.last(0.2, 1.5)
    strike.world.proxy.restore()
    return _recover(strike)


@of_the_operator(1, delays=True)
def api_stalled(strike):
    strike.world.proxy.stall()
    strike.last(0.5, 2.5)
    strike.world.proxy.restore()
    return _recover(strike)


@of_the_operator(3)
def writes_refused(strike):
    """The API server answers about half of the operator's writes with one error."""
    refused, code = [], strike.random.choice([429, 503, 504])

    def intercept(request):
        if strike.random.random() < 0.5:
            refused.append(request)
            return code
        return None

    strike.world.tripwire.intercept = intercept
    strike.last(0.5, 2)
    strike.world.tripwire.intercept = lambda request: None
    return refused
