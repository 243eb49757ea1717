# Generated from manifests/base/metrics.yaml by `python -m tools.generate`.
apiVersion: v1
kind: Service
metadata:
  name: respread-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: respread
spec:
  # A replica that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: respread
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
