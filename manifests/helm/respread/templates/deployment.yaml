apiVersion: apps/v1
kind: Deployment
metadata:
  name: respread
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: respread
  annotations:
    # Argo CD deletes the last wave first, so the operator keeps its rights until it has stopped.
    argocd.argoproj.io/sync-wave: "1"
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: respread
  template:
    metadata:
      labels:
        {{- toYaml (merge (dict "app.kubernetes.io/name" "respread") (.Values.podLabels | default dict)) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "respread.pod" . | nindent 6 }}
      # For preStop, 15 s to end the moves in flight and, in an uninstall, a minute to clean up.
      terminationGracePeriodSeconds: 90
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: respread
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: respread
      containers:
        - name: respread
          {{- include "respread.container" . | nindent 10 }}
          args:
            - run
            {{- if .Values.allowCordon }}
            - --allow-cordon
            {{- end }}
            {{- if .Values.allowBinding }}
            - --allow-binding
            {{- end }}
            {{- if .Values.paused }}
            - --paused
            {{- end }}
            {{- if eq (toString .Values.webhook) "false" }}
            - --no-webhook
            {{- end }}
            {{- with .Values.maxInFlight }}
            - {{ print "--max-in-flight=" (int .) | quote }}
            {{- end }}
            {{- with .Values.minNodeAge }}
            - {{ print "--min-node-age=" . | quote }}
            {{- end }}
            {{- with .Values.schedulerNames }}
            - {{ print "--scheduler-names=" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.placeholderImage }}
            - {{ print "--placeholder-image=" . | quote }}
            {{- end }}
            {{- with .Values.logLevel }}
            - {{ print "--log-level=" . | quote }}
            {{- end }}
            {{- with .Values.logFormat }}
            - {{ print "--log-format=" . | quote }}
            {{- end }}
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: RESPREAD_IDENTITY
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.name
            - name: RESPREAD_NAMESPACE
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.namespace
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            {{- if ne (toString .Values.webhook) "false" }}
            {{- /* The Service calls only pods with this port, which matters in a rollout. */}}
            - name: webhook
              containerPort: 9443
            {{- end }}
          lifecycle:
            # The webhook is served until API servers have stopped sending calls to this pod.
            preStop:
              sleep: {seconds: 5}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
