"""What each reason means, and what to do about it."""

from typing import NamedTuple

from respread.model.reasons import Reason


class Advice(NamedTuple):
    """One reason's text on the reference page."""

    meaning: str
    remedy: str


SECTIONS = {
    Reason.INVALID_SPEC: "The policy is not being served",
    Reason.REBALANCING: "Work is under way",
    Reason.OBSERVING: "Moves would help, but something holds them back",
    Reason.PREWARM_FAILED: "No move would help",
    Reason.WITHIN_MAX_SKEW: "There is nothing to do",
}

ADVICE = {
    Reason.INVALID_SPEC: Advice(
        "The spec has a fault that the API server cannot see, such as an unknown time zone. "
        "`Ready` is False and `Stalled` is True. The policy keeps its groups, so that a typo does "
        "not hand them to another policy.",
        "Correct the field that the message names. `respread plan -f` finds the same faults "
        "before you apply a file.",
    ),
    Reason.PLANNING_FAILED: Advice(
        "The operator met an error while planning this policy. `Ready` is False. Other policies "
        "go on.",
        "Read the message and the leader's log, and report it as a bug.",
    ),
    Reason.REBALANCING: Advice(
        "A move is in flight, or is about to start.",
        "Wait. To go faster, raise `rebalance.maxConcurrent`.",
    ),
    Reason.EVACUATING: Advice(
        "Under `rebalance.evacuate`, pods on a cordoned node are being replaced elsewhere. Each "
        "goes only once its replacement is available.",
        "Wait. To go faster, raise `rebalance.maxConcurrent`. To stop it, uncordon the node.",
    ),
    Reason.PREWARMING: Advice(
        "Placeholder pods are asking for room in a domain that is missing or full, another "
        "pod competes for the next move's target, or a placeholder is giving its quota to a surge.",
        "Wait for the autoscaler to add a node. If none comes, describe the placeholder: its "
        "Events say why. If the message names a node that takes no pods, bring that back.",
    ),
    Reason.OBSERVING: Advice(
        "The policy has `mode: Observe`, so it only reports its plan. Another policy may still "
        "move the pods, and the message then names it.",
        "Review the moves in its status, then set `mode: Enforce`.",
    ),
    Reason.HOLDING: Advice(
        "The policy has `mode: Hold`. It reports its plan, moves nothing, and keeps the policies "
        "that it outranks off its groups.",
        "Set `mode: Enforce`, or delete the policy, once the pods may move.",
    ),
    Reason.PAUSED: Advice(
        "Someone has run `respread pause`, or the operator runs with `--paused`.",
        "Once it is safe to move pods, run `respread resume`, or remove that flag or "
        "`RESPREAD_PAUSED`.",
    ),
    Reason.NOT_PERMITTED: Advice(
        "The policy asks for something that the administrator has not turned on: `steering: "
        "Cordon`, the binding of Pending pods, or the webhook, for Nominate and injection.",
        "Install `manifests/full`, or set the chart's `allowCordon`, `allowBinding` or `webhook`. "
        "Otherwise take that setting out of the policy.",
    ),
    Reason.WORKLOAD_BUSY: Advice(
        "The workload is in a rollout or a scale, or has too few Ready pods: an eviction needs "
        "all, and a surge all but `maxUnavailable`. A paused canary counts as a rollout. Or a node "
        "autoscaler is about to evict pods whose replacements may mend the skew. Or a surge "
        "waits for pods that are leaving, of any workload, to free a quota or a hard constraint.",
        "Let the rollout or the drain finish, or repair the pods that are not Ready. If a surge "
        "keeps waiting, see why the pods that the message names do not go.",
    ),
    Reason.SURGE_BLOCKED: Advice(
        "The replacement cannot start beside the old pod, and evicting first is ruled out: by "
        "`strategy: Surge`, by a `maxUnavailable` of 0, because it is the only Ready pod, or "
        "because that could raise an HPA.",
        "Remove the obstacle that the message names, such as a quota or a `maxSurge` of 0. If one "
        "pod fewer is acceptable for a while, set `rebalance.strategy: Evict`.",
    ),
    Reason.STEERING_BLOCKED: Advice(
        "The replacement cannot be led to its node: the webhook is not reached, a cordon would "
        "not work for this pod, or one of the pod's own rules would send it elsewhere.",
        "Let the API server reach the operator's pods on port 9443, set "
        "`rebalance.steering: Auto`, or loosen the rule that the message names.",
    ),
    Reason.DISRUPTION_BUDGET: Advice(
        "A PodDisruptionBudget would refuse the eviction, or more than one selects the pod.",
        "Use `rebalance.strategy: Auto` and let the Deployment surge, which keeps within even a "
        "budget of 0. Otherwise loosen the budget, add a replica, or remove the second budget.",
    ),
    Reason.BACKING_OFF: Advice(
        "A recent move failed, something keeps undoing the repairs, or the plan needs a node "
        "where moves have failed. The wait starts at 30 seconds and grows.",
        "Read the policy's Events. Look for new pods that never turn Ready, and for another tool "
        "that packs pods together. For slow starters, raise `rebalance.timeout`.",
    ),
    Reason.OUTSIDE_WINDOW: Advice(
        "None of `rebalance.windows` is open.",
        "Wait for the next window, or widen one.",
    ),
    Reason.RATE_LIMITED: Advice(
        "The group has used up `rebalance.maxPerHour` or its share of `--max-in-flight`, the "
        "cluster is at that limit in moves or in workloads that evictions left short of a pod, or "
        "the move must follow another: a cordon, or that of a co-located group.",
        "Wait, or raise the limit that the message names.",
    ),
    Reason.STABILIZING: Advice(
        "The skew is younger than `rebalance.stabilization`, or the target node has been Ready "
        "for less than `--min-node-age`. Skew must last 10 minutes if a pod that is not Ready is "
        "on an OS or architecture where none is, or if a drain of cordoned nodes could mend it. "
        "An eviction also waits 30 s for a drain to use a budget that has just regained room.",
        "Wait, or shorten that time.",
    ),
    Reason.PREWARM_FAILED: Advice(
        "A placeholder was refused, or got no usable node in time. It is tried again after a "
        "back-off. Or an autoscaler has twice taken back a node that was asked for: then none is "
        "asked for until the policy or the pod template changes.",
        "Check the namespace's quota, and that the autoscaler has a node group with stock in that "
        "domain. `prewarm.resources`, `nodeSelector` and `tolerations` change what is asked for. "
        "To keep a node, give the pods a `DoNotSchedule` constraint with `minDomains`.",
    ),
    Reason.DOMAIN_UNAVAILABLE: Advice(
        "Every node of a domain is NotReady, cordoned, under pressure or being removed. The pods "
        "are balanced over the other domains. Pods that are still bound in a NotReady domain give "
        "this reason whatever the skew.",
        "Bring the nodes back, or delete them if they are gone for good. If pods are Pending "
        "meanwhile, see `pending.whenSkewed`.",
    ),
    Reason.DOMAIN_MISSING: Advice(
        "A declared domain has no node, there are fewer domains than `minDomains`, or none of the "
        "pods is on a node that a constraint counts.",
        "Add a node there, or label the pods' nodes. To have an autoscaler add one, list the "
        "`domains` and set `prewarm.mode: OnDemand`. If the message says that volumes, a "
        "protection or the pods' node affinity would keep them off that node, remove that "
        "obstacle too.",
    ),
    Reason.PODS_PROTECTED: Advice(
        "The pods that would have to move are protected, or are on a node that an autoscaler is "
        "draining. The message says which.",
        "Remove the mark from the pod, workload or namespace that the message names, or name the "
        "kind of pod in `rebalance.allow`. Pods of "
        "Jobs and DaemonSets, and pods with no controller, never move.",
    ),
    Reason.VOLUME_PINNED: Advice(
        "The pods that would have to move use volumes that the emptier domains cannot reach.",
        "Recreate a replica's volume in an emptier domain, or use storage that spans domains. A "
        "StorageClass with `WaitForFirstConsumer` keeps it from happening again.",
    ),
    Reason.NO_CAPACITY: Advice(
        "No node in the emptier domains can take another of these pods. Room that is reserved for "
        "[other groups](../planning.md#who-goes-first) counts as taken.",
        "Add or free room there, or lower the pod's requests. With an autoscaler, set "
        "`prewarm.mode: OnDemand`.",
    ),
    Reason.CONSTRAINTS_CONFLICT: Advice(
        "Lowering this skew would worsen a more important constraint, or break one of the pod's "
        "own hard rules.",
        "Change the rule or the volume that the message names. If it names none, even out the "
        "number of nodes in each domain, raise a `maxSkew`, or reorder `constraints`.",
    ),
    Reason.PODS_PENDING: Advice(
        "The bound pods are within every limit, but the scheduler has refused another. The "
        "message says what keeps it off the nodes.",
        "Add or free room where the message says. If only the pod's own spread constraint keeps "
        "it Pending, `pending.whenSkewed: ScheduleAnyway` binds it elsewhere.",
    ),
    Reason.WITHIN_MAX_SKEW: Advice("Every constraint is met. `Balanced` is True.", "Nothing."),
    Reason.SHADOWED: Advice(
        "Another policy, which enforces or holds, owns the group. `shadowedBy` names it.",
        "Nothing, if that is intended. Otherwise raise this policy's `priority`, or narrow the "
        "other's selector. No priority lifts a cluster policy above a SpreadPolicy: delete that, "
        "or set its mode to `Observe`.",
    ),
    Reason.NO_PODS: Advice(
        "The policy selects no running pod. `Balanced` is True.",
        "If you expected some, check the selector and the policy's namespace.",
    ),
}
