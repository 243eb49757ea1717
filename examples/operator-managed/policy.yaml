apiVersion: respread.io/v1alpha1
kind: SpreadPolicy
metadata:
  name: permissions
spec:
  selector:
    matchLabels: {app: permissions}
  constraints:
    - topologyKey: topology.kubernetes.io/zone
    - topologyKey: kubernetes.io/hostname
  prevent:
    injectConstraints: ScheduleAnyway  # Soft, so that it can never keep a pod Pending.
  rebalance:
    stabilization: 2s  # Short, so that you see it act. The default, 30s, suits production.
