"""The only code that knows the Kubernetes API."""
