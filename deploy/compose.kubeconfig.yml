# KUBECONFIG=$HOME/.kube/config docker compose -f docker-compose.yml -f deploy/compose.kubeconfig.yml up
# The file must hold its certificates inline, be readable by user 65532, and name a server that containers can reach.
x-cluster: &cluster
  environment:
    BERTH_KUBECONFIG: /etc/berth/kubeconfig
    BERTH_CLUSTER_NAME: compose  # apart from the standalone one's objects
  volumes: ["${KUBECONFIG:?set KUBECONFIG to one file}:/etc/berth/kubeconfig:ro"]

services:
  watcher: *cluster
  queue: *cluster
  gateway: *cluster
  worker: *cluster
  binder: *cluster
  estimator: *cluster
  rebalancer: *cluster
