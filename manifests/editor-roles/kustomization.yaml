# Lets whoever may edit a namespace manage its policies, and whoever may view it read them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - roles.yaml
