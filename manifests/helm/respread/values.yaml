# The defaults give the same objects as manifests/base. One release serves a whole cluster.
image:
  repository: respread
  # Empty: the chart's appVersion.
  tag: ""
  # Such as sha256:...; it takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2

# Each adds its flag and the one right that it needs. Together they equal manifests/full.
allowCordon: false
allowBinding: false

# Flags of `respread run`. Null leaves the operator's own default.
paused: false
webhook: true
maxInFlight: null
minNodeAge: null
# Such as [default-scheduler, my-scheduler]. The list replaces the default one.
schedulerNames: null
placeholderImage: null
logLevel: null
logFormat: null
extraArgs: []
extraEnv: []

# False or null if you apply crds/ yourself. An uninstall keeps the CRD, and so every policy.
installCRD: true
# The admission policies that narrow the operator's own rights. Only false leaves them out.
confinement: true
# Lets whoever may edit a namespace manage its policies.
editorRoles: false

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For all three, such as {release: kube-prometheus-stack}.
  labels: {}

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 512Mi
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
