apiVersion: respread.io/v1alpha1
kind: SpreadPolicy
metadata:
  name: discovery
spec:
  # With no `constraints`, the policy follows the pods' own.
  selector:
    matchLabels: {app: discovery}
  rebalance:
    stabilization: 2s  # Short, so that you see it act. The default, 30s, suits production.
