"""Gets a replacement pod onto its target: sets `nominatedNodeName`, or taints the other nodes."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from respread.control.context import Context
from respread.control.moves.observed import ObservedMove
from respread.control.moves.reopening import pod_kept_waiting
from respread.control.state.target_locks import Use
from respread.control.workqueue import RetryLaterError
from respread.kube.client import Api
from respread.kube.resources import nodes, placeholders, pods
from respread.model import marks
from respread.model.objects import Pod
from respread.model.policy import Steering
from respread.planning.scheduler.claims import lasting_claims

log = structlog.get_logger()

# How long our own writes may take to come back through the watches.
WATCH_TIMEOUT = 10.0
# How long a move that is ending waits for the scheduler to try a nomination.
FIRST_TRY = 3.0
# How long a replacement stays gated for its claims, which a quota may refuse.
CLAIMS_TIMEOUT = 10.0

Wait = Callable[[Callable[[], bool], str], Awaitable[None]]


class Steerer:
    def __init__(self, context: Context, observed: ObservedMove) -> None:
        self._context = context
        self._observed = observed
        self._reopened = False
        self._nomination_refused = False
        self._claims_deadline: float | None = None

    async def prepare(self) -> None:
        """Free the placeholder's room and close nodes, before the replacement exists."""
        context, move = self._context, self._observed.move
        if move.steering is not Steering.NOMINATE and (placeholder := self._placeholder()):
            # Nothing reserves the room here, so those that wait for such room go first.
            for pod in (*self._waiting_like(placeholder), placeholder):
                await placeholders.delete(context.api, pod)
            await self._wait_for_watch(lambda: self._placeholder() is None)
        await self._each_closed_node(nodes.close)
        known = context.snapshot.nodes
        # Once our watch has shown a taint, the scheduler's very likely has too.
        await self._wait_for_watch(
            lambda: all(known[n].closed_by == move.id for n in move.closed if n in known)
        )

    async def steer(self, wait: Wait) -> None:
        """Nominate a gated replacement and lift its gate. Call `release_target` afterwards."""
        api, observed, move = self._context.api, self._observed, self._observed.move
        pod = observed.replacement
        if pod is None or marks.GATE not in pod.gates:
            return
        if placeholder := await self._take_room(pod):
            await wait(lambda: self._placeholder() is None, f"{placeholder.name} did not go")
        self.release_target()
        if self._conflicts_with_old(pod):
            await wait(lambda: observed.old is None, f"{move.pod} did not terminate")
        await self._wait_for_claims(pod)
        await self._context.target_locks.acquire(move, Use.SCHEDULING)
        await pods.lift_gate(api, pod)

    async def _wait_for_claims(self, pod: Pod) -> None:
        """Wait for the pod's own ephemeral claims. A try without them loses the nomination."""
        context, observed = self._context, self._observed
        names = set(pod.claims) - set(lasting_claims(pod))

        def made() -> bool:
            # A StatefulSet's pod reuses the names, so the old claims must go first.
            claims = (context.snapshot.claims.find(pod.namespace, name) for name in names)
            return all(claim and claim.owner and claim.owner.uid == pod.uid for claim in claims)

        def pointless() -> bool:
            now = observed.pod(pod.name, pod.uid)
            # After a rollout, the next leader would have to make a wasted eviction again.
            outlasts_stop = context.handing_over and not observed.surging
            return not (now and now.live) or bool(context.stopping and not outlasts_stop)

        if made():
            return
        if self._claims_deadline is None:  # A step that is run again gets no more time.
            self._claims_deadline = context.clock() + CLAIMS_TIMEOUT
            log.info("waiting for ephemeral claims", move=observed.move.id)
        self.release_target()
        left = self._claims_deadline - context.clock()
        await context.state.wait_for(lambda: made() or pointless(), left)

    async def _take_room(self, pod: Pod) -> Pod | None:
        """Nominate the pod, which reserves its room. Delete and return the placeholder, if any."""
        move = self._observed.move
        if placeholder := self._placeholder():
            await self._context.target_locks.acquire(move, Use.REPLACING_PLACEHOLDER)
        if pod.nominated != move.target:
            await self._nominate(pod, move.target)
        if placeholder:
            await placeholders.delete(self._context.api, placeholder)
        return placeholder

    def release_target(self) -> None:
        """Let other moves have the target, once the scheduler has tried the replacement."""
        self._context.target_locks.release(self._observed.move)

    async def enforce_deadline(self) -> float | None:
        """Reopen nodes that are closed too long, or in a pod's way. Return when to ask again."""
        move = self._observed.move
        if not move.closed or self._reopened:
            return None
        deadline = move.started + self._context.settings.max_closed_seconds
        if cause := self.why_reopen():
            log.info("reopening nodes early", move=move.id, cause=cause)
        elif self._context.clock() < deadline:
            return deadline
        await self.reopen()
        return None

    def why_reopen(self) -> str | None:
        """Say why the move's nodes may not stay closed any longer."""
        observed = self._observed
        pod = pod_kept_waiting(self._context.snapshot, observed.move, observed.new_pod())
        if pod is None:
            return None
        return f"pod {pod.namespace}/{pod.name} turned unschedulable with nodes closed"

    async def reopen(self) -> None:
        if not self._reopened:
            await self._each_closed_node(nodes.reopen)
            self._reopened = True

    async def stop_steering(self) -> None:
        """Leave a replacement that outlives its move to the scheduler."""
        api, observed = self._context.api, self._observed
        pod = observed.new_pod()
        if pod and marks.GATE in pod.gates:
            # An evicted pod's replacement is still best placed where the plan had it.
            steered = not (observed.surging or observed.lost_target())
            try:
                if steered and not self._nomination_refused:
                    await self._take_room(pod)
                    await self._context.state.wait_for(lambda: not self._placeholder(), FIRST_TRY)
                    await self._wait_for_claims(pod)
                elif pod.nominated and not self._nomination_refused:
                    await self._nominate(pod, None)
            finally:
                await pods.lift_gate(api, pod)

        def tried() -> bool:
            now = observed.new_pod()
            return not now or bool(now.node or now.unschedulable_since)

        if pod and observed.move.steering is Steering.NOMINATE:
            await self._context.state.wait_for(tried, FIRST_TRY)
        await self.clear_missed_nomination()

    async def clear_missed_nomination(self) -> None:
        """Clear a failed nomination, which holds room and keeps autoscalers from adding a node."""
        pod = self._observed.new_pod()
        if pod and pod.unschedulable_since and pod.nominated == self._observed.move.target:
            await pods.clear_missed_nomination(self._context.api, pod)

    async def _nominate(self, pod: Pod, node: str | None) -> None:
        self._nomination_refused = True
        await pods.nominate(self._context.api, pod, node)
        self._nomination_refused = False

    def _placeholder(self) -> Pod | None:
        name = self._observed.move.placeholder
        found = self._context.snapshot.pods.find(self._observed.namespace, name) if name else None
        # One made since, under the same name, holds other room.
        on_target = found and found.placeholder and found.node == self._observed.move.target
        return found if on_target else None

    def _waiting_like(self, placeholder: Pod) -> list[Pod]:
        held = self._context.snapshot.pods_of.on((placeholder.namespace, str(placeholder.owner)))

        # Not all its labels: a bound pod gains those of its node's zone and region.
        def kind(pod: Pod) -> object:
            return pod.labels.get(marks.PLACEHOLDER_GROUP), pod.shape.node_selector

        return [pod for pod in held.values() if not pod.node and kind(pod) == kind(placeholder)]

    def _conflicts_with_old(self, pod: Pod) -> bool:
        """Whether anti-affinity to the old pod, even terminating, would fail the nomination."""
        move, known = self._observed.move, self._context.snapshot.nodes
        if self._observed.surging or move.source not in known or move.target not in known:
            return False
        source, target = known[move.source].labels, known[move.target].labels
        return any(
            term.topology_key in source
            and source[term.topology_key] == target.get(term.topology_key)
            and term.selector is not None
            and term.selector.matches(pod.labels)
            for term in pod.shape.anti_affinity
        )

    async def _each_closed_node(self, write: Callable[[Api, str, str], Awaitable[None]]) -> None:
        move = self._observed.move
        writes = (write(self._context.api, node, move.id) for node in move.closed)
        # All of them end before an error is raised, so that none can land after its own undoing.
        for result in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    async def _wait_for_watch(self, seen: Callable[[], bool]) -> None:
        if not await self._context.state.wait_for(seen, WATCH_TIMEOUT):
            raise RetryLaterError("our own write did not come back through the watch")
