"""Compares one ClusterSpreadPolicy with a SpreadPolicy for each workload.

The operator's decoder, policy cache, planner and status reconciler run in a fresh process, with no
API server: a status write is encoded and decoded, and costs nothing more. That and the absence of
kopf favour the side that writes more.
"""

import asyncio
import importlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, cast

import msgspec

from benchmarks import api_json
from benchmarks.figures import Figure, Report, amount
from benchmarks.harness import Harness, say
from benchmarks.large_cluster import LargeCluster
from benchmarks.loading import in_parallel
from benchmarks.usage import peak_mib
from respread.control.context import Context
from respread.control.manager import DEBOUNCE, tune_garbage_collection
from respread.control.observability.metrics import Metrics
from respread.control.reconcilers.events import EventReconciler
from respread.control.reconcilers.status import MANY_GROUPS_WRITE_INTERVAL, StatusReconciler
from respread.control.state.cluster_state import ClusterState
from respread.control.state.policy_cache import PolicyCache, key_of, policy_path
from respread.control.state.record_cache import RecordCache
from respread.control.workqueue import Tasks
from respread.kube import decode
from respread.kube.client import Api, Json
from respread.kube.resources.records import RecordStore
from respread.model import marks
from respread.model.objects import Pod
from respread.model.settings import Settings
from respread.planning.fleet import Fleet

REPLICAS = 6
CHANGES_A_SECOND = 20
BUSY_SECONDS = 10.0

_RUNS = 3
_CLUSTER_POLICY = {
    "kind": marks.CLUSTER_KIND,
    "metadata": {"name": "all", "uid": "all", "generation": 1, "resourceVersion": "1"},
    "spec": {"namespaceSelector": {}, "selector": {}},
}


class Usage(msgspec.Struct):
    """What one side cost."""

    start_cpu: float
    busy_cpu: float
    peak_mib: float
    groups: int  # As the stored statuses count them.
    writes: int
    largest_status: int  # Bytes.
    shortest_gap: float  # Between two writes to one policy.


def run(harness: Harness) -> Report:
    harness.close()
    size = harness.scaled(5000)
    say("cluster_policy")
    # A machine's speed drifts, so the two run at the same time, and the median of each counts.
    kinds, side = (marks.CLUSTER_KIND, marks.KIND), partial(in_a_fresh_process, size=size)
    runs = [in_parallel(side, kinds) for _ in range(_RUNS)]
    one, many = map(_medians, zip(*runs, strict=True))
    flaw = "" if one.groups == many.groups == size else f"{one.groups:,} groups were reported"
    costs = [
        ("CPU to the first statuses", "s", one.start_cpu, many.start_cpu),
        (
            f"CPU for {BUSY_SECONDS * CHANGES_A_SECOND:.0f} changes",
            "s",
            one.busy_cpu,
            many.busy_cpu,
        ),
        ("Peak memory", "MiB", one.peak_mib, many.peak_mib),
        ("Status writes", "", one.writes, many.writes),
    ]
    details = [["measure", "one cluster policy", f"{size:,} policies"]]
    details += [
        [what, amount(ours, unit), amount(other, unit)] for what, unit, ours, other in costs
    ]
    figures = [
        *(Figure(f"{what}, as a ratio", a / b, limit=1, flaw=flaw) for what, _, a, b in costs[:3]),
        Figure("Largest status", one.largest_status / 1024, "KiB", limit=64),
        Figure("Writes a second, at most", 1 / one.shortest_gap, limit=1),
    ]
    return Report(f"One cluster policy: {size:,} workloads", figures, details)


def _medians(runs: Sequence[Usage]) -> Usage:
    columns = zip(*map(msgspec.structs.astuple, runs), strict=True)
    return msgspec.structs.replace(
        Usage(*map(median, columns)),
        largest_status=max(run.largest_status for run in runs),
        shortest_gap=min(run.shortest_gap for run in runs),
    )


def in_a_fresh_process(kind: str, size: int, seconds: float = BUSY_SECONDS) -> Usage:
    command = [sys.executable, "-m", "benchmarks.cluster_policy", kind, str(size), str(seconds)]
    root = Path(__file__).resolve().parent.parent
    done = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=True)
    return msgspec.json.decode(done.stdout, type=Usage)


class _StatusWrites:
    """Takes the place of the client, for status patches only."""

    def __init__(self) -> None:
        self.policies: dict[str, bytes] = {}  # By the path of their status.
        self.groups: dict[str, int] = {}
        self.times: dict[str, list[float]] = {}
        self.largest = 0
        self._versions = itertools.count(10**7)

    async def patch(self, path: str, operations: bytes, _: str) -> Json:
        self.times.setdefault(path, []).append(time.monotonic())
        sent = msgspec.json.decode(operations, type=list[dict[str, msgspec.Raw]])[-1]["value"]
        self.largest = max(self.largest, len(sent))
        body: Json = msgspec.json.decode(self.policies[path])
        body["metadata"]["resourceVersion"] = next(self._versions)
        body["status"] = status = msgspec.json.decode(sent)
        self.groups[path] = len(status["groups"]) + status.get("omittedGroups", 0)
        return body


async def measure(kind: str, cluster: LargeCluster, seconds: float) -> Usage:
    importlib.import_module("respread.cli.commands.run")  # Its libraries count as its memory.
    writes = _StatusWrites()
    api = cast(Api, writes)
    state = ClusterState(api)
    policies, loading = PolicyCache(api, state), 0.0
    for listed, batch in _objects(kind, cluster):
        began = time.process_time()
        for raw in batch:
            if listed in marks.POLICY_KINDS:
                policies.stores[listed].put(msgspec.Raw(raw))
                policies.receive(body := msgspec.json.decode(raw))
                essentials = {key: body[key] for key in ("kind", "spec")}
                metadata = {k: v for k, v in body["metadata"].items() if k != "managedFields"}
                path = f"{policy_path(key_of(body))}/status"
                writes.policies[path] = msgspec.json.encode(essentials | {"metadata": metadata})
            else:
                state.put(decode.KINDS[listed].decode(raw).item)
        loading += time.process_time() - began
    tune_garbage_collection()

    began, tasks = time.process_time(), Tasks()
    fleet = Fleet(state.snapshot, Settings(), gather=DEBOUNCE)
    state.listeners.append(fleet.note)
    records = RecordCache(RecordStore(api, marks.SYSTEM_NAMESPACE), state)
    context = Context(api, state, records, fleet, Settings(), Metrics(), _ignore)
    statuses = StatusReconciler(context, policies, tasks, EventReconciler(state.snapshot, _ignore))

    async def plan_for(duration: float) -> None:
        end = time.monotonic() + duration
        while fleet.due(time.time()) or time.monotonic() < end:
            if not fleet.due(time.time()):
                await asyncio.sleep(1 / CHANGES_A_SECOND)
                continue
            for key in fleet.step(time.time()):
                fleet.plan(*key)  # The controller reads every changed plan.
                statuses.add(key)
            await asyncio.sleep(0)

    async def settle() -> None:
        await plan_for(DEBOUNCE)
        await asyncio.sleep(MANY_GROUPS_WRITE_INTERVAL + 1)

    await settle()
    start_cpu = loading + time.process_time() - began

    changes = list(_pairs_of_pods(state, cluster, round(seconds * CHANGES_A_SECOND)))
    began = time.process_time()
    for pods in changes:
        for pod in pods:
            state.remove(pod)
        await plan_for(1 / CHANGES_A_SECOND)
    await settle()
    busy_cpu = time.process_time() - began
    await tasks.cancel()
    gaps = (b - a for times in writes.times.values() for a, b in itertools.pairwise(times))
    return Usage(
        start_cpu=start_cpu,
        busy_cpu=busy_cpu,
        peak_mib=peak_mib(os.getpid()),
        groups=sum(writes.groups.values()),
        writes=sum(map(len, writes.times.values())),
        largest_status=writes.largest,
        shortest_gap=min(gaps),
    )


def _objects(kind: str, cluster: LargeCluster) -> Iterator[tuple[str, list[bytes]]]:
    for listed, batch in api_json.objects(cluster):
        if listed != marks.KIND or kind == marks.KIND:
            yield listed, batch
    if kind == marks.CLUSTER_KIND:
        yield kind, [msgspec.json.encode(_CLUSTER_POLICY)]


def _pairs_of_pods(state: ClusterState, cluster: LargeCluster, count: int) -> Iterator[list[Pod]]:
    """Yields the pods in one zone of some workloads. Without them, each is out of balance."""
    for app in list(cluster.apps())[:: max(cluster.groups // count, 1)][:count]:
        pods = state.snapshot.pods.on(app.namespace)
        yield [pods[app.pod_name(n)] for n, node in enumerate(app.nodes) if node.startswith("a")]


def _ignore(_: Any) -> None:
    pass


if __name__ == "__main__":
    groups = int(sys.argv[2])
    large = LargeCluster(nodes=max(groups // 10, REPLICAS), groups=groups, replicas=REPLICAS)
    usage = asyncio.run(measure(sys.argv[1], large, float(sys.argv[3])))
    sys.stdout.buffer.write(msgspec.json.encode(usage))
