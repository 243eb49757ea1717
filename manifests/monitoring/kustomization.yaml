# Needs the Prometheus Operator's CRDs. Without them, load alerts.yaml and dashboard.json by hand.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml
  - prometheus-rule.yaml
configMapGenerator:
  - name: respread-dashboard
    namespace: respread-system
    files:
      - respread.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
