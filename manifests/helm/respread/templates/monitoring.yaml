{{- $monitoring := .Values.monitoring | default dict }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: respread
  namespace: {{ .Release.Namespace | quote }}
  {{- with $monitoring.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: respread
  podMetricsEndpoints:
    - port: metrics
      # Keeps `namespace` as the policy's, not the operator's.
      honorLabels: true
{{- end }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: respread
  namespace: {{ .Release.Namespace | quote }}
  {{- with $monitoring.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: respread-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml (merge (dict) ($monitoring.labels | default dict) (dict "grafana_dashboard" "1")) | nindent 4 }}
data:
  respread.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
