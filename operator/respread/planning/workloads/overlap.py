"""Which policies select a workload, and which one of them holds it."""

from collections.abc import Iterable

from respread.model.policy import InvalidPolicy, Policy
from respread.model.selector import Selector

AnyPolicy = Policy | InvalidPolicy


def selector_of(policy: AnyPolicy) -> Selector | None:
    """None for an invalid policy whose selector could not be read."""
    return policy.spec.selector.compiled() if isinstance(policy, Policy) else policy.selector


def precedence(policy: AnyPolicy) -> tuple[int, bool, str]:
    """Sorts the policy with the best claim first."""
    if isinstance(policy, Policy):
        priority, selector = policy.spec.priority, policy.spec.selector
        catch_all = not (selector.match_labels or selector.match_expressions)
    else:
        priority, catch_all = policy.priority, policy.selector == Selector()
    return -priority, catch_all, policy.name


def holder(selecting: Iterable[AnyPolicy]) -> AnyPolicy | None:
    """Of the policies that select a workload, the one that it belongs to."""
    return min((policy for policy in selecting if policy.enforcing), key=precedence, default=None)
