"""All that happened during a soak, in the order in which the API server stored it."""

import json
import threading
import time
from typing import NamedTuple

from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.waiting import wait_for


class State(NamedTuple):
    """The cluster after one change. Pods are by UID, records by group, the rest by name."""

    time: float
    pods: dict
    nodes: dict
    deployments: dict
    statefulsets: dict
    spreadpolicies: dict
    configmaps: dict

    def moves(self, group):
        return {move["id"]: move for move in self.configmaps.get(group, {}).get("moves", [])}


class History:
    """Start it on an empty cluster. Resource versions order the changes: there is one etcd."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._changes = []
        self._watches = {}
        self._stopped = False
        for resource in State._fields[1:]:
            self._watches[resource] = self._watch(resource, None)
            threading.Thread(target=self._follow, args=[resource], daemon=True).start()
        cluster.cleanup.callback(self._stop)

    def states(self):
        wait_for(self._caught_up, "the watches to catch up")
        changes = sorted(self._changes, key=lambda change: change[0])
        # A change happened no later than when we heard of any that followed it.
        times = [change[1] for change in changes]
        for index in reversed(range(len(times) - 1)):
            times[index] = min(times[index : index + 2])
        states = [State(0, {}, {}, {}, {}, {}, {})]
        for moment, (_, _, resource, kind, item) in zip(times, changes, strict=True):
            key = item["metadata"]["uid" if resource == "pods" else "name"]
            if resource == "configmaps":
                item = json.loads(item["data"]["record"])
                key = item["group"]
            held = getattr(states[-1], resource) | {key: item}
            if kind == "DELETED":
                del held[key]
            states.append(states[-1]._replace(time=moment, **{resource: held}))
        return states

    def _scope(self, resource):
        if resource == "configmaps":
            return SYSTEM_NAMESPACE, f"respread.io/namespace={self._cluster.namespace}"
        return self._cluster.namespace, ""

    def _watch(self, resource, since):
        namespace, labels = self._scope(resource)
        return self._cluster.api.watch(resource, namespace, labels=labels, since=since)

    def _follow(self, resource):
        version = None
        while True:
            for kind, item in self._watches[resource]:
                version = item["metadata"]["resourceVersion"]
                self._changes.append((int(version), time.monotonic(), resource, kind, item))
            if self._stopped:
                return
            self._watches[resource] = self._watch(resource, version)

    def _caught_up(self):
        stored = set()
        for resource in self._watches:
            namespace, labels = self._scope(resource)
            items = self._cluster.api.list(resource, namespace, labels=labels)
            stored |= {int(item["metadata"]["resourceVersion"]) for item in items}
        return stored <= {change[0] for change in self._changes}

    def _stop(self):
        self._stopped = True
        for watch in self._watches.values():
            watch.close()
