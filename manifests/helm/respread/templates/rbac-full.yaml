{{- if or .Values.allowCordon .Values.allowBinding }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: respread-full
rules:
  {{- if .Values.allowCordon }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
  {{- if .Values.allowBinding }}
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: respread-full
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: respread-full
subjects:
  - kind: ServiceAccount
    name: respread
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
