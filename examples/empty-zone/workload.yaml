apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 6
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      nodeSelector:
        karpenter.sh/nodepool: default
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: checkout}
      terminationGracePeriodSeconds: 5
      containers:
        - name: checkout
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
