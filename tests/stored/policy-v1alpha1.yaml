apiVersion: respread.io/v1alpha1
kind: SpreadPolicy
metadata: {name: web, namespace: shop, uid: p-1, generation: 3}
spec:
  selector:
    matchLabels: {app: web}
    matchExpressions: [{key: tier, operator: In, values: [front]}]
  priority: 5
  constraints:
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 2, minDomains: 3, domains: [a, b, c]}
  colocate: {topologyKey: kubernetes.io/hostname}
  mode: Observe
  rebalance:
    stabilization: 1m
    strategy: Surge
    steering: Nominate
    maxConcurrent: 25%
    maxPerHour: 10
    timeout: 5m
    minReady: 30s
    allow: [HostPath, PersistentVolumes, SystemCritical, CustomOwners]
    windows: [{schedule: 0 22 * * 1-5, duration: 6h, timeZone: Europe/Berlin}]
  prewarm:
    mode: OnDemand
    resources: {cpu: 4, memory: 4Gi}
    nodeSelector: {pool: general}
    tolerations: [{key: spot, operator: Equal, value: "true", effect: NoExecute, tolerationSeconds: 60}]
  pending: {whenSkewed: ScheduleNoWorse, after: 5m}
  prevent: {scaleDown: true, injectConstraints: DoNotSchedule}
status:
  observedGeneration: 3
  skew: 3
  omittedGroups: 1
  conditions:
    - type: Balanced
      status: "False"
      reason: Observing
      message: the policy only observes
      lastTransitionTime: "2026-12-25T05:00:00Z"
      observedGeneration: 3
  groups:
    - name: Deployment/web
      reason: Observing
      message: the policy only observes
      pods: 6
      pending: 1
      shadowedBy: other
      constraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 2
          skew: 3
          skewAfter: 2
          domains: {a: 3, b: 3, c: 0}
          omittedDomains: 1
          unavailable: [b]
          missing: [c]
      inFlight: [{pod: web-1, from: a1, to: c1, strategy: Surge, step: Warming}]
      moves: [{pod: web-2, from: b1, to: c1}]
      omittedMoves: 1
      blockers: [{reason: Observing, message: the policy only observes}]
      advice: [set nodeTaintsPolicy to Honor]
      placeholders: [{name: web-pause-0, topologyKey: topology.kubernetes.io/zone, domain: c, node: c1}]
      bindings: [{pod: web-3, node: a1}]
