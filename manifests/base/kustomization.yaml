# respread with the least rights. It never taints a node or binds a pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - namespace.yaml
  - rbac.yaml
  - confinement.yaml
  - priority-class.yaml
  - webhook.yaml
  - metrics.yaml
  - budget.yaml
  - deployment.yaml
