"""A model of kube-scheduler's filters, over a what-if view of the cluster."""
