"""Kubernetes objects as they are written in JSON, and their conversion to the model."""
