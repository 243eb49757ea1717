# Before an uninstall, resolves the moves in flight and removes placeholders and deletion costs.
# If it fails, nothing is uninstalled; `helm uninstall --no-hooks` skips it.
apiVersion: batch/v1
kind: Job
metadata:
  name: respread-cleanup
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  # Also ends a pod that cannot be scheduled or pulled.
  activeDeadlineSeconds: 180
  template:
    metadata:
      labels:
        {{- /* Another name keeps it out of the operator's Services and budget. */}}
        {{- toYaml (merge (dict "app.kubernetes.io/name" "respread-cleanup") (.Values.podLabels | default dict)) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "respread.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: cleanup
          {{- include "respread.container" . | nindent 10 }}
          args:
            - cleanup
            - --take-over
            - {{ print "--operator-namespace=" .Release.Namespace | quote }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
