# The base, and also Cordon steering and the binding of Pending pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - rbac.yaml
patches:
  - target:
      kind: Deployment
      name: respread
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --allow-cordon}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --allow-binding}
