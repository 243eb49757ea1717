apiVersion: respread.io/v1alpha1
kind: SpreadPolicy
metadata:
  name: checkout
spec:
  selector:
    matchLabels: {app: checkout}
  constraints:
    - topologyKey: topology.kubernetes.io/zone
      domains: [eu-west-1a, eu-west-1b, eu-west-1c]  # The zones of your node pool.
  prewarm:
    mode: OnDemand
  rebalance:
    stabilization: 2s  # Short, so that you see it act. The default, 30s, suits production.
