"""kube-scheduler's HTTP extenders."""
