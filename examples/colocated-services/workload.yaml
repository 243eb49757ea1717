apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
  labels: {app.kubernetes.io/part-of: shop}
spec:
  replicas: 6
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront, app.kubernetes.io/part-of: shop}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: storefront}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: storefront}
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/part-of: shop}
                  matchExpressions:
                    - {key: app, operator: NotIn, values: [storefront]}
      terminationGracePeriodSeconds: 5
      containers:
        - name: storefront
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
  labels: {app.kubernetes.io/part-of: shop}
spec:
  replicas: 6
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart, app.kubernetes.io/part-of: shop}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: cart}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: cart}
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/part-of: shop}
                  matchExpressions:
                    - {key: app, operator: NotIn, values: [cart]}
      terminationGracePeriodSeconds: 5
      containers:
        - name: cart
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalog
  labels: {app.kubernetes.io/part-of: shop}
spec:
  replicas: 6
  selector:
    matchLabels: {app: catalog}
  template:
    metadata:
      labels: {app: catalog, app.kubernetes.io/part-of: shop}
    spec:
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: catalog}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: catalog}
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/part-of: shop}
                  matchExpressions:
                    - {key: app, operator: NotIn, values: [catalog]}
      terminationGracePeriodSeconds: 5
      containers:
        - name: catalog
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
