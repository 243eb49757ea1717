# Generated from manifests/base/priority-class.yaml by `python -m tools.generate`.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: respread-placeholder
description: Placeholder pods of respread, which any ordinary pod may preempt.
# The lowest priority for which cluster-autoscaler still adds a node.
value: -10
preemptionPolicy: Never
