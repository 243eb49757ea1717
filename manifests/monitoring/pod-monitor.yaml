apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: respread
  namespace: respread-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: respread
  podMetricsEndpoints:
    - port: metrics
      # Keeps `namespace` as the policy's, not the operator's.
      honorLabels: true
