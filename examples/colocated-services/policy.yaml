apiVersion: respread.io/v1alpha1
kind: SpreadPolicy
metadata:
  name: shop
spec:
  # Each Deployment is balanced by itself, under its pods' own constraints.
  selector:
    matchLabels: {app.kubernetes.io/part-of: shop}
  colocate:
    topologyKey: kubernetes.io/hostname
  prevent:
    scaleDown: true
  rebalance:
    stabilization: 2s  # Short, so that you see it act. The default, 30s, suits production.
