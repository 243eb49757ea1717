"""The soak's cluster, with all who act on it."""

import threading
import time

from respread.sandbox.autoscaler import NodeGroup
from respread.sandbox.metrics_server import MetricsServer
from tests.e2e.kit.tripwire import Tripwire
from tests.e2e.soak.evidence import Injection
from tests.e2e.soak.history import History
from tests.e2e.soak.state import POOL

# An API server that takes this many seconds to store a small object is starved of CPU.
SLOW_WRITE = 1.0


class World:
    """Three zones of two fixed nodes each, and two autoscaled pools that start with none in c."""

    def __init__(self, cluster, operator, proxy, apps):
        self.cluster, self.operator, self.proxy = cluster, operator, proxy
        self.apps = {app.name: app for app in apps}
        self.history = History(cluster)
        self.removed = set()  # The UIDs of pods that faults have removed.
        self.healing = threading.Event()  # Cuts short the faults that are under way.
        self.memory = {app.name: app.memory for app in apps if app.memory}
        self.on_create, self.on_update = {}, {}  # What the foreign webhook does, by app.
        self.overloads = []
        self._ended = threading.Event()
        probe = threading.Thread(target=self._note_overloads)
        probe.start()
        cluster.cleanup.callback(probe.join)
        cluster.cleanup.callback(self._ended.set)

        self.fixed_nodes = cluster.add_zones("abc", nodes=2, labels={POOL: "fixed"})
        groups = [*_add_pool(cluster, "elastic"), *_add_pool(cluster, "shrinking")]
        self.autoscaler = cluster.autoscale(
            *groups, delay=0.5, idle=6, drain_timeout=8, scan_interval=0.6
        )
        self.tripwire = Tripwire(cluster)
        cluster.cleanup.enter_context(MetricsServer(cluster.sandbox, self._usage))
        cluster.add_webhook(
            on_create=lambda pod: _mutate(self.on_create, pod),
            on_update=lambda pod: _mutate(self.on_update, pod),
        )

        for app in apps:
            cluster.apply(*app.manifests())
        self.wait_available()
        cluster.apply(*(app.policy() for app in apps))

    @property
    def now(self):
        return self.history.now

    def wait_available(self):
        for app in self.apps.values():
            self.cluster.wait_available(app.name, app.kind)

    def _note_overloads(self):
        """The checks allow for these as for a stall, but they count as no fault."""
        while not self._ended.wait(0.25):
            start = time.time()
            probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe"}}
            self.cluster.apply(probe | {"data": {"at": str(start)}})
            if (end := time.time()) - start > SLOW_WRITE:
                flags = {"took_effect": False, "disables": True, "delays": True}
                self.overloads.append(Injection("overload", start, end, **flags))

    def _usage(self, pod):
        return {"memory": f"{self.memory[pod['metadata']['labels']['app']]}Mi"}


def _add_pool(cluster, pool):
    """Add its first nodes, and return its node groups. Only zone a has a minimum size."""
    template = {"cpu": 4, "labels": {POOL: pool}}
    for zone in "ab":
        cluster.add_node(f"{zone}-{pool}", zone, **template)
    groups = [NodeGroup(zone, members=[f"{zone}-{pool}"], **template) for zone in "abc"]
    groups[0].min_nodes = 1
    return groups


def _mutate(mutations, pod):
    if mutation := mutations.get(pod["metadata"].get("labels", {}).get("app")):
        mutation(pod)
