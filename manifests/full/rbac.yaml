apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: respread-full
rules:
  # For --allow-cordon. An admission policy narrows it to the operator's own taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # For --allow-binding.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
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
    namespace: respread-system
