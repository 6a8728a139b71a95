"""Kubernetes objects as people have them, in files and in requests, turned into the model."""
