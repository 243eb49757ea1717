"""The reconcile loop, carrying out moves, status and metrics."""
