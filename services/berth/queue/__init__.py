"""The queue: which pods are tried next."""
