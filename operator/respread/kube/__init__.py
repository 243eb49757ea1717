"""Watches, decoding, writes and the Lease: the only code that uses a Kubernetes client."""
