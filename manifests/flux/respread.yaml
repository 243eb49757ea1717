# Put in your own repositories and image.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: respread
  namespace: flux-system
spec:
  url: https://git.example.com/platform/respread.git
  ref:
    branch: main
  interval: 1h
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: respread
  namespace: flux-system
spec:
  sourceRef:
    kind: GitRepository
    name: respread
  path: ./manifests/base
  images:
    - name: respread
      newName: registry.example.com/respread
  patches:
    # Deleting the CRD would delete every policy.
    - target:
        kind: CustomResourceDefinition
      patch: |-
        - op: add
          path: /metadata/annotations
          value: {kustomize.toolkit.fluxcd.io/prune: disabled}
  interval: 1h
  prune: true
  wait: true
---
# Your workloads and their policies. `wait` covers each policy's Ready condition, not its skew.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: apps
  namespace: flux-system
spec:
  dependsOn:
    - name: respread
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./apps
  interval: 10m
  prune: true
  wait: true
