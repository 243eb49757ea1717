"""Data only: policies, the cluster snapshot, plans, move records and reasons."""
