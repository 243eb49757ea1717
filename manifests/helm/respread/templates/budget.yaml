# Generated from manifests/base/budget.yaml by `python -m tools.generate`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: respread
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: respread
