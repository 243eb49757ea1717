"""The names of the labels, annotations, gates and taints that respread reads or writes."""

import hashlib

GROUP = "respread.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "SpreadPolicy"
PLURAL = "spreadpolicies"
CLUSTER_KIND = "ClusterSpreadPolicy"
CLUSTER_PLURAL = "clusterspreadpolicies"
POLICY_KINDS = (KIND, CLUSTER_KIND)
SYSTEM_NAMESPACE = "respread-system"
LEASE = "respread"
# The workload that runs the operator, in its namespace.
OPERATOR = "Deployment/respread"
# Lease annotation: the operator's limits, so that `respread plan` can use the same.
SETTINGS = "respread.io/settings"

ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
HOSTNAME = "kubernetes.io/hostname"
OS = "kubernetes.io/os"
ARCH = "kubernetes.io/arch"
TEMPLATE_HASH = "pod-template-hash"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
ROLLOUT_HASH = "rollouts-pod-template-hash"  # of an Argo Rollout
REVISION_HASH = "controller-revision-hash"
POD_NAME = "statefulset.kubernetes.io/pod-name"
# A StatefulSet gives each pod its own value of these labels.
POD_IDENTITY = (POD_NAME, "apps.kubernetes.io/pod-index")
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"

# Set by users, as an annotation or a label of a pod, a workload or a namespace.
PROTECT = "respread.io/protect"
# The descheduler's pod annotation, which we honour too.
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
# The node autoscalers' pod annotations, likewise.
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_EVICT = "karpenter.sh/do-not-evict"

# Pod label: a surge took this pod from its ReplicaSet. The value is the template hash it had.
RELEASED = "respread.io/released"
# Pod labels: the policy that a placeholder serves, and a digest of the group it holds room for.
PLACEHOLDER_FOR = "respread.io/placeholder-for"
PLACEHOLDER_GROUP = "respread.io/placeholder-group"
# Pod annotation: the deletion cost that we wrote. A cost that differs from it is someone else's.
OUR_COST = "respread.io/deletion-cost"
# Scheduling gate: holds a replacement until it has been nominated.
GATE = "respread.io/steering"
# Node taint. The prefix keeps cluster-autoscaler from copying it into its node templates.
CLOSED_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/respread"

# Labels of the ConfigMaps that hold move records.
RECORD = "respread.io/record"
RECORD_NAMESPACE = "respread.io/namespace"
RECORD_MOVING = "respread.io/moving"

PLACEHOLDER_PRIORITY_CLASS = "respread-placeholder"
PLACEHOLDER_PRIORITY = -10


def group_digest(group: str) -> str:
    """A group's name in a form that fits a label value or an object's name."""
    return hashlib.sha256(group.encode()).hexdigest()[:12]
