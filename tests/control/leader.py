"""Runs the move code on a builder's cluster, with its few reads and writes replaced.

A write is logged and shown in the snapshot. Nothing here acts as a controller or a scheduler: each
test makes, binds and removes pods itself. What the API server does is tested in tests/e2e.
"""

import asyncio

from msgspec.structs import replace

from respread.control.context import Context
from respread.control.moves import executor, removal, retirement, undo
from respread.control.moves.queue import MoveQueue
from respread.control.observability.metrics import Metrics
from respread.control.reconcilers import gc
from respread.control.state.cluster_state import ClusterState
from respread.control.state.live_check import LiveCheck
from respread.control.state.record_cache import RecordCache
from respread.control.workqueue import Tasks
from respread.kube.refusals import classify
from respread.kube.resources import dry_runs, nodes, placeholders, pods, webhook
from respread.model import marks
from respread.model.keys import GroupKey
from respread.model.plan import PlannedMove
from respread.planning.fleet import Fleet
from tests.control.virtual_time import clock, elapsed
from tests.planning.builders import NAMESPACE

WEB = GroupKey(NAMESPACE, "Deployment/web")


class _SyncedState(ClusterState):
    synced = True


class Leader:
    def __init__(self, cluster, monkeypatch):
        self.cluster = cluster
        self.log = []  # (write, the object's name), records included
        self.times = {}  # when each write was tried
        self.refusals = {}  # the error that a write meets
        self.before = {}  # what happens just before a call is answered
        self.stalls = {}  # what is awaited between a write's own read and the write
        self.events = []
        self.stored = {}
        self.cache_is_current = True
        self.admission_refusal = ""

        state = _SyncedState(None)
        state.snapshot = cluster.snapshot
        fleet = Fleet(cluster.snapshot, cluster.settings, one_shot=True, queued=True)
        state.listeners.append(fleet.note)
        cluster.listeners += [fleet.note, lambda _: state.notify()]
        self.context = Context(
            api=None,
            state=state,
            record_cache=RecordCache(self, state),
            fleet=fleet,
            settings=cluster.settings,
            metrics=Metrics(),
            post=self.events.append,
            clock=clock,
        )
        self.tasks = Tasks()
        self.queue = MoveQueue(self.context, self.tasks, None, lambda namespace: True)
        self._replace_requests(monkeypatch.setattr)

    @property
    def writes(self):
        """The log without the writes of records."""
        return [entry for entry in self.log if entry[0] not in ("save", "forget")]

    def only(self, *verbs):
        return [entry for entry in self.log if entry[0] in verbs]

    @property
    def reasons(self):
        return [event.reason for event in self.events]

    def plan_all(self):
        """Make every plan that is due, and start no move."""
        while self.context.fleet.due(clock()):
            self.context.fleet.step(clock())

    def start_planning(self):
        """Plan, and start moves, as the controller does."""

        async def plan():
            fleet = self.context.fleet
            while True:
                while fleet.due(clock()):
                    for namespace, name in fleet.step(clock()):
                        policy = fleet.plan(namespace, name)
                        for group in policy.groups if policy else ():
                            self.queue.note_plan(namespace, group)
                self.queue.dispatch()
                wake = fleet.next_wake()
                await self.context.state.notified(wake and wake - clock())

        self.tasks.spawn(plan())
        return self

    def execute(self, *, resumed=False):
        """Start carrying out the one move in the record, and return the task."""
        (move,) = self.cluster.record().moves
        return asyncio.create_task(
            executor.MoveExecutor(self.context, WEB, move, resumed=resumed).run()
        )

    def change(self, name, **fields):
        self.cluster.put(replace(self.cluster.pod(name), **fields))

    # The record store

    async def save(self, record):
        self._write("save", tuple(move.step for move in record.moves))
        self.stored[record.group] = record

    async def delete(self, namespace, group):
        self._write("forget", group)

    def _write(self, verb, name):
        self.times.setdefault(verb, []).append(elapsed())
        self.before.pop(verb, lambda: None)()
        if verb in self.refusals:
            raise self.refusals[verb]
        self.log.append((verb, name))

    def _replace_requests(self, put):
        cluster = self.cluster

        def pod_write(verb, fields):
            async def write(api, pod, *args):
                self._write(f"{verb}_terminating" if pod.terminating else verb, pod.name)
                self.change(pod.name, **fields(pod, *args))
                return True

            return write

        def relabelled(pod, old, new):
            return {new if key == old else key: value for key, value in pod.labels.items()}

        def released(pod, owner):
            return {"owner": owner, "labels": relabelled(pod, marks.TEMPLATE_HASH, marks.RELEASED)}

        def restored(pod, owner):
            return {"owner": owner, "labels": relabelled(pod, marks.RELEASED, marks.TEMPLATE_HASH)}

        def cost(pod, value):
            return {"deletion_cost": value, "cost_is_ours": True, "cost_marked": True}

        def cleared(pod, previous=None):
            return {"deletion_cost": previous, "cost_is_ours": False, "cost_marked": False}

        def taint(verb):
            async def write(api, node, move_id):
                self._write(verb, node)
                cluster.changing_node(node, closed_by=move_id if verb == "close" else None)

            return write

        async def evict(api, pod):
            try:
                self._write("evict", pod.name)
            except pods.ApiError as error:
                return pods.Eviction(classify(error), str(error), error.retry_after, error)
            self.change(pod.name, terminating=True)
            return pods.Eviction()

        async def restore(api, pod, owner, unless=pods.never):
            await self.stalls.pop("restore", nothing)()
            return not unless() and await pod_write("restore", restored)(api, pod, owner)

        async def nothing():
            pass

        async def live_pod(api, namespace, name, uid):
            pod = cluster.pod(name)
            return pod if pod and pod.uid == uid else None

        async def read_revision(api, pod, name):
            self.before.pop("read_revision", lambda: None)()
            replica_set = cluster.workload(name, "ReplicaSet")
            if replica_set is None:
                return removal.Revision(pod, None, ())
            owned = [p for p in cluster.pods() if p.live and p.owner == replica_set.ref]
            return removal.Revision(pod, replica_set, owned)

        async def holds(live_check):
            await asyncio.sleep(0.1)
            self.before.pop("live_check", lambda: None)()
            return self.cache_is_current

        async def create_replacement(api, pod):
            return dry_runs.Admitted(refusal=self.admission_refusal)

        async def create_placeholder(api, namespace, policy, placeholder, image):
            self._write("create", placeholder.name)
            return True

        async def accepted(*args):
            return ""

        put(pods, "release", pod_write("release", released))
        put(pods, "restore", restore)
        put(pods, "nominate", pod_write("nominate", lambda pod, node: {"nominated": node}))
        put(pods, "lift_gate", pod_write("lift_gate", lambda pod: {"gates": ()}))
        put(pods, "set_cost", pod_write("set_cost", cost))
        put(pods, "clear_cost", pod_write("clear_cost", cleared))
        put(pods, "evict", evict)
        put(placeholders, "create", create_placeholder)
        put(placeholders, "delete", pod_write("delete", lambda pod: {"terminating": True}))
        put(nodes, "close", taint("close"))
        put(nodes, "reopen", taint("reopen"))
        put(webhook, "unregister", accepted)
        put(removal, "read_revision", read_revision)
        put(LiveCheck, "holds", holds)
        put(dry_runs, "create_replacement", create_replacement)
        for write in ("patch", "nomination", "release", "eviction", "deletion"):
            put(dry_runs, f"{write}_refusal", accepted)
        for module in (executor, gc, retirement, undo):
            put(module, "live_pod", live_pod)


def with_move(cluster, *args, **fields):
    """Record a move of web-001 from a1 to b1. Its replacement, if it has one, is web-001-new."""
    policy = cluster.policy()
    fields = {"policy_uid": policy.uid, "policy_generation": policy.generation} | fields
    return cluster.starting(PlannedMove(pod="web-001", source="a1", target="b1"), *args, **fields)
