"""berth: a Kubernetes scheduler, autoscaler estimator and rebalancer on one engine."""
