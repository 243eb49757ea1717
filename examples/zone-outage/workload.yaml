apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 9
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          minDomains: 3
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: gateway}
      terminationGracePeriodSeconds: 5
      containers:
        - name: gateway
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
