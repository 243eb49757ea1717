# Generated from manifests/base/webhook.yaml by `python -m tools.generate`.
# The operator fills this in. It has no `webhooks` key, so applying it again undoes nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: respread
---
apiVersion: v1
kind: Service
metadata:
  name: respread-webhook
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    app.kubernetes.io/name: respread
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
