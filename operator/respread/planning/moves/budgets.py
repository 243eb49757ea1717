"""Whether PodDisruptionBudgets will let a move end in an eviction."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from respread.model.objects import Budget, Pod
from respread.model.reasons import Reason
from respread.model.snapshot import Snapshot
from respread.model.units import share
from respread.planning.moves.blockers import MoveBlocker, some
from respread.planning.workloads.budget_index import BudgetIndex
from respread.planning.workloads.owners import top_owner


class BudgetStatus(NamedTuple):
    allowed: int
    healthy: int
    desired: int


def budget_status(snapshot: Snapshot, budget: Budget) -> BudgetStatus:
    """The budget's status, or what its controller would write where there is none."""
    if budget.allowed is not None and budget.healthy is not None and budget.desired is not None:
        return BudgetStatus(budget.allowed, budget.healthy, budget.desired)
    pods = selected_by(snapshot, budget)
    healthy = sum(pod.ready and pod.live for pod in pods)
    desired = _desired(budget, _expected(snapshot, pods))
    spare = 0 if _sets_no_limit(budget) else max(0, healthy - desired)
    return BudgetStatus(spare if budget.allowed is None else budget.allowed, healthy, desired)


def counted_budgets(snapshot: Snapshot, index: BudgetIndex) -> Callable[[Pod], list[Budget]]:
    """As `index.budgets`, for a loop over pods: a missing status is worked out only once."""

    @cache
    def counted(budget: Budget) -> Budget:
        return replace(budget, **budget_status(snapshot, budget)._asdict())

    return lambda pod: list(map(counted, index.budgets(pod)))


def unusable(budget: Budget) -> MoveBlocker | None:
    """Whether the budget allows no disruption, however many of its pods are healthy."""
    if budget.failure:
        return _uncounted(budget)
    if _sets_no_limit(budget):
        return MoveBlocker(
            Reason.DISRUPTION_BUDGET,
            f"PodDisruptionBudget {budget.name} allows no disruption, as it has neither"
            " minAvailable nor maxUnavailable; set one of them",
        )
    return None


def held_for_good(snapshot: Snapshot, selecting: Mapping[str, Sequence[Budget]]) -> set[str]:
    """Names the pods whose eviction would be refused even with every selected pod Ready.

    `selecting` has each pod's budgets.
    """
    distinct = {budgets[0].name: budgets[0] for budgets in selecting.values() if len(budgets) == 1}
    strict = {name for name, budget in distinct.items() if _never_allows(snapshot, budget)}
    return {
        pod
        for pod, budgets in selecting.items()
        if len(budgets) > 1 or any(budget.name in strict for budget in budgets)
    }


def refuses_eviction(snapshot: Snapshot, pod: Pod, budgets: Sequence[Budget]) -> MoveBlocker | None:
    if len(budgets) != 1:
        return _overlapping(pod, budgets)
    if blocker := unusable(budgets[0]):
        return blocker
    now = budget_status(snapshot, budgets[0])
    if now.allowed >= 1:
        return None
    remedies = ["loosen it"]
    # Under any other kind of budget, the pods required rise with the replicas.
    if isinstance(budgets[0].min_available, int):
        remedies.append(f"run more than {now.desired} replicas")
    top = top_owner(snapshot, pod)
    if top and (top.api_version, top.kind) == ("apps/v1", "Deployment"):
        remedies.append("let the pods surge")
    return MoveBlocker(
        Reason.DISRUPTION_BUDGET,
        f"PodDisruptionBudget {budgets[0].name} allows no disruption ({now.healthy} healthy,"
        f" {now.desired} required); {', or '.join(remedies)}",
    )


def refuses_surge(
    snapshot: Snapshot, pod: Pod, budgets: Sequence[Budget], change: int
) -> MoveBlocker | None:
    """Whether the old pod would be stuck even with its replacement Ready.

    `change` is what the moves in flight will have done to the healthy count when they end.
    """
    if len(budgets) != 1:
        return _overlapping(pod, budgets)
    budget = budgets[0]
    if blocker := unusable(budget):
        return blocker
    now = budget_status(snapshot, budget)
    if now.healthy + change < now.desired:
        more = "add replicas" if isinstance(budget.min_available, int) else "get its pods Ready"
        return MoveBlocker(
            Reason.DISRUPTION_BUDGET,
            f"PodDisruptionBudget {budget.name} requires {now.desired} healthy pods and has"
            f" {now.healthy + change}, so even a surge could not end; loosen it or {more}",
        )
    if now.allowed < 1 and now.healthy > now.desired and not change:
        # Its controller does this when it cannot count the pods that the budget selects.
        return MoveBlocker(
            Reason.DISRUPTION_BUDGET,
            f"PodDisruptionBudget {budget.name} allows no disruption although it has pods to"
            " spare; see its conditions",
        )
    return None


def _sets_no_limit(budget: Budget) -> bool:
    return budget.min_available is None and budget.max_unavailable is None


def _uncounted(budget: Budget) -> MoveBlocker:
    return MoveBlocker(
        Reason.DISRUPTION_BUDGET,
        f"PodDisruptionBudget {budget.name} allows no disruption, as its controller cannot count"
        f" its pods ({budget.failure}); narrow its selector, or give it a number as minAvailable",
    )


def _overlapping(pod: Pod, budgets: Sequence[Budget]) -> MoveBlocker | None:
    if not budgets:
        return None
    return MoveBlocker(
        Reason.DISRUPTION_BUDGET,
        f"PodDisruptionBudgets {some(budget.name for budget in budgets)} select the same pod,"
        f" {pod.name}, and Kubernetes refuses to evict such a pod; keep only one of them",
    )


def _never_allows(snapshot: Snapshot, budget: Budget) -> bool:
    """Judges the budget by its spec, since its status can be older than a scale."""
    if unusable(budget):
        return True
    pods = selected_by(snapshot, budget)
    expected = _expected(snapshot, pods)
    # A pod with no owner adds to no scale, but counts as healthy.
    unowned = sum(pod.live and pod.owner is None for pod in pods)
    return expected + unowned <= _desired(budget, expected)


def _desired(budget: Budget, expected: int) -> int:
    if budget.max_unavailable is not None:
        return max(0, expected - share(budget.max_unavailable, expected, round_up=True))
    return share(budget.min_available or 0, expected, round_up=True)


def selected_by(snapshot: Snapshot, budget: Budget) -> list[Pod]:
    return snapshot.select(budget.namespace, budget.selector) if budget.selector else []


def _expected(snapshot: Snapshot, pods: list[Pod]) -> int:
    scales: dict[str, int] = {}
    for pod in pods:
        if top := top_owner(snapshot, pod):
            workload = snapshot.workloads.find(pod.namespace, str(top))
            counted = scales.get(str(top), 0) + (pod.live and not pod.released)
            scales[str(top)] = workload.replicas if workload else counted
    return sum(scales.values())
