# For a trial, or a cluster of up to about 200 nodes and 5,000 pods:  helm install … -f deploy/chart/values-small.yaml
# Each service runs once, so scheduling waits while one of them restarts.
services:
  watcher: {replicas: 1, cpu: 50m, memory: 384Mi}
  queue: {replicas: 1, cpu: 25m, memory: 192Mi}
  worker: {replicas: 1, cpu: 100m, memory: 512Mi}
  binder: {replicas: 1, cpu: 50m, memory: 256Mi}
  estimator: {replicas: 1, cpu: 25m, memory: 512Mi}
  rebalancer: {replicas: 1, cpu: 25m, memory: 384Mi}
  gateway: {replicas: 1, cpu: 25m, memory: 192Mi}

redis: {cpu: 25m, memory: 128Mi}
