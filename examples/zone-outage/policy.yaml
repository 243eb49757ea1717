apiVersion: respread.io/v1alpha1
kind: SpreadPolicy
metadata:
  name: gateway
spec:
  selector:
    matchLabels: {app: gateway}
  pending:
    whenSkewed: ScheduleAnyway
    after: 2s  # Short, so that you see it act. The default, 2m, gives an autoscaler time.
  rebalance:
    stabilization: 2s  # Short, so that you see it act. The default, 30s, suits production.
