apiVersion: apps/v1
kind: Deployment
metadata:
  name: discovery
spec:
  replicas: 4
  selector:
    matchLabels: {app: discovery}
  template:
    metadata:
      labels: {app: discovery}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor  # Else a drained node would keep its pods' replacements Pending.
          labelSelector:
            matchLabels: {app: discovery}
      terminationGracePeriodSeconds: 5
      containers:
        - name: discovery
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
        - name: proxy
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: identity, mountPath: /var/run/identity}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: identity
          emptyDir: {medium: Memory}
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: discovery
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: discovery}
