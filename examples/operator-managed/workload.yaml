# Stands in for the Deployment that another operator makes from its own resource.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: permissions
  labels: {app.kubernetes.io/managed-by: permissions-operator}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {app: permissions}
  template:
    metadata:
      labels: {app: permissions}
    spec:
      terminationGracePeriodSeconds: 5
      containers:
        - name: server
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
