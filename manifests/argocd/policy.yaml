# A policy, kept in the same Application as its workload.
apiVersion: respread.io/v1alpha1
kind: SpreadPolicy
metadata:
  name: web
  annotations:
    # Ahead of the workload, which is in wave 0. With no pods yet, the policy is Healthy.
    argocd.argoproj.io/sync-wave: "-1"
    # For a new cluster, where the CRD may still be on its way.
    argocd.argoproj.io/sync-options: SkipDryRunOnMissingResource=true
spec:
  selector:
    matchLabels:
      app: web
