"""Learns by dry runs what a workload's new pods will be, and keeps that in its record.

Each move asks first. But an answer can leave a plan with no move, and the plan would then never
learn that a webhook has gone. So while a plan depends on what its new pods are, it is asked again,
ever less often.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from respread.control.context import Context
from respread.control.workqueue import Tasks, retry_pause
from respread.kube.client import Json
from respread.kube.decode import KINDS
from respread.kube.resources import dry_runs
from respread.model.keys import GroupKey
from respread.model.objects import Owner, Pod
from respread.model.plan import GroupPlan
from respread.model.policy import Policy
from respread.model.reasons import Reason
from respread.model.replacement import Replacement
from respread.planning.moves.quotas import requests_in
from respread.planning.prevention.inject import constraints_for
from respread.planning.workloads import replacement
from respread.planning.workloads.owners import REPLACING_KINDS, pods_of_workload

FIRST_PAUSE = 10.0
LONGEST_PAUSE = 300.0
# For one workload. Only a StatefulSet whose pods differ from each other has more than one.
MAX_ANSWERS = 32
PARALLEL = 2


class DryRunResult(NamedTuple):
    refusal: str = ""
    revised: bool = False  # it took the place of an earlier answer


class ReplacementDryRuns:
    def __init__(self, context: Context, tasks: Tasks, store: Callable[[GroupKey], None]) -> None:
        self._context = context
        self._tasks = tasks
        self._store = store
        self._slots = asyncio.Semaphore(PARALLEL)
        self._following: dict[GroupKey, asyncio.Event] = {}  # set to stop the dry runs

    async def run(self, workload: Owner, pod: Pod) -> DryRunResult:
        """Dry-run the pod's replacement. Plans that are made after this returns use the answer."""
        if not _has_template(pod):
            return DryRunResult()
        admitted = await dry_runs.create_replacement(self._context.api, pod)
        if admitted.pod is not None:
            new: Pod | None = self._with_our_changes(admitted.pod)
        else:
            new = replacement.grown_to(self._context.snapshot, pod, requests_in(admitted.refusal))
        return DryRunResult(admitted.refusal, new is not None and self._learn(workload, pod, new))

    def _learn(self, workload: Owner, pod: Pod, new: Pod) -> bool:
        """Store the answer, and say whether it took the place of another."""
        snapshot = self._context.snapshot
        learned = replacement.learned_from(snapshot, pod, new)
        earlier = replacement.known_replacement(snapshot, pod)
        if learned == earlier:
            return False
        current = {
            replacement.basis_of(snapshot, each) for each in self._pods(pod.namespace, workload)
        }
        stored = self._stored(pod.namespace, workload)
        kept = [each for each in stored if each.basis in current and each != earlier]
        kept += [learned] if learned else []
        self._save(pod.namespace, workload, tuple(kept[-MAX_ANSWERS:]))
        return earlier is not None or len(kept) > MAX_ANSWERS

    def follow(self, namespace: str, seen: GroupPlan) -> None:
        """Start or stop the periodic dry runs of a group whose plan may have changed."""
        key = GroupKey(namespace, seen.name)
        stored = any(self._stored(namespace, workload) for workload in seen.workloads)
        if not (stored or _lacks_capacity(seen) or seen.placeholders or key in self._following):
            return
        # `seen` may be the plan of a policy that does not hold the group.
        plan = self._context.fleet.group_plan(*key)
        if stored and not (plan and plan.may_write):
            for workload in seen.workloads:
                self._save(namespace, workload, ())  # Nothing would keep them current.
        if not self._depends_on_answers(namespace, plan):
            if key in self._following:
                self._following.pop(key).set()
        elif key not in self._following:
            self._following[key] = asyncio.Event()
            self._tasks.spawn(self._repeat(key, self._following[key]))

    async def _repeat(self, key: GroupKey, ended: asyncio.Event) -> None:
        context, pause = self._context, FIRST_PAUSE
        while not ended.is_set():
            plan = context.fleet.group_plan(*key)
            if plan is None or not plan.may_write or context.stopping:
                del self._following[key]
                return
            try:
                if not (plan.may_move or plan.in_flight):
                    async with self._slots:
                        await self._run_for_group(key.namespace, plan)
            except Exception as error:
                retry_pause("try a replacement", error, 1, group="/".join(key))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    async def _run_for_group(self, namespace: str, plan: GroupPlan) -> None:
        """Dry-run each workload's newest pod, and one pod for each stored answer."""
        snapshot = self._context.snapshot
        for workload in plan.workloads:
            pods = sorted(self._pods(namespace, workload), key=lambda pod: (pod.created, pod.name))
            samples = {replacement.basis_of(snapshot, pod): pod for pod in pods}
            for pod in samples.values():
                if pod is pods[-1] or replacement.known_replacement(snapshot, pod):
                    await self.run(workload, pod)

    def _depends_on_answers(self, namespace: str, plan: GroupPlan | None) -> bool:
        if plan is None or not plan.may_write:
            return False
        snapshot = self._context.snapshot
        if any(self._stored(namespace, workload) for workload in plan.workloads):
            # A move toward other groups can be ruled out with no blocker to show for it.
            policies = snapshot.policies.on(namespace).values()
            colocating = any(isinstance(each, Policy) and each.spec.colocate for each in policies)
            return bool(plan.blockers or plan.moves or plan.placeholders or colocating)
        if any(placeholder.node is None for placeholder in plan.placeholders):
            return True
        samples = (next(self._pods(namespace, workload), None) for workload in plan.workloads)
        return _lacks_capacity(plan) and any(
            replacement.exceeds_template(snapshot, pod) for pod in samples if pod
        )

    def _with_our_changes(self, body: Json) -> Pod:
        """Add the constraints that our webhook would, since it skips dry runs."""
        pod = _decoded(body)
        if self._context.settings.webhook and (
            ours := constraints_for(self._context.snapshot, pod)
        ):
            constraints = [*body["spec"].get("topologySpreadConstraints", ()), *ours]
            return _decoded(
                body | {"spec": body["spec"] | {"topologySpreadConstraints": constraints}}
            )
        return pod

    def _pods(self, namespace: str, workload: Owner) -> Iterator[Pod]:
        pods = pods_of_workload(self._context.snapshot, namespace, workload)
        return (pod for pod in pods if pod.live and _has_template(pod))

    def _stored(self, namespace: str, workload: Owner) -> tuple[Replacement, ...]:
        record = self._context.snapshot.records.find(namespace, str(workload))
        return record.replacements if record else ()

    def _save(self, namespace: str, workload: Owner, answers: tuple[Replacement, ...]) -> None:
        if answers != self._stored(namespace, workload):
            key = GroupKey(namespace, str(workload))
            self._context.record_cache.edit(key, lambda r: replace(r, replacements=answers))
            self._store(key)


def _lacks_capacity(plan: GroupPlan) -> bool:
    return any(blocker.reason is Reason.NO_CAPACITY for blocker in plan.blockers)


def _has_template(pod: Pod) -> bool:
    owner = pod.owner
    return (
        not pod.released
        and owner is not None
        and (owner.api_version, owner.kind) in REPLACING_KINDS
    )


def _decoded(body: Json) -> Pod:
    pod = KINDS["Pod"].convert(body).item
    assert isinstance(pod, Pod)
    return pod
