apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: respread
  namespace: respread-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: respread
