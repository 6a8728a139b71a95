# Build it from the Dockerfile, and push it where the cluster can pull it.
image: berth:0.1.0
imagePullPolicy: ""  # by default, Kubernetes' own
imagePullSecrets: []  # such as [{name: registry}]

# Only read, and evaluate the binds of the scheduler that the cluster has. No service then gets a permission to write.
shadow: false
# The body of a KubeSchedulerConfiguration: profiles, extenders, backoff.
config: {}
# Use only the nodes that this label selector matches.
poolSelector: ""
# Allow a profile named default-scheduler.
takeOver: false

estimator:
  nodeGroups: []  # NodeGroup objects
  provider: ""  # cluster-api or externalgrpc: what adds and removes nodes
  providerAddress: ""  # HOST:PORT of the externalgrpc provider
  providerTlsSecret: ""  # a Secret with its ca.crt, and berth's tls.crt and tls.key for it
  provisionSeconds: 900  # a group backs off if its ordered nodes take longer to join
  scaleDown: ""  # plan, empty, consolidate or replace
  scaleDownAfterSeconds: 600  # how long a node must have been unneeded
  scaleDownHeadroom: 0.1  # the part of its CPU and memory that a node keeps free when pods move to it
  limits: {}  # for the whole cluster, such as {cpu: 2000}

rebalancer:
  policy: {}  # the body of a DeschedulerPolicy
  evict: false
  otherSchedulers: false
  balanceWindowSeconds: 3600  # in this time, a workload loses at most as many pods for balance as it has; 0: no limit
  metricsSource: ""  # a Prometheus URL, or kubernetes

# The watcher, the estimator and the rebalancer run once, under a lease; a second replica would only stand by.
# These sizes hold 5,000 nodes and 150,000 pods. values-small.yaml has a preset for a trial or a small cluster.
services:
  watcher: {replicas: 1, cpu: 250m, memory: 1Gi}
  queue: {replicas: 1, cpu: 100m, memory: 1Gi}
  worker: {replicas: 2, cpu: 500m, memory: 3Gi}
  binder: {replicas: 2, cpu: 250m, memory: 1Gi}
  estimator: {replicas: 1, cpu: 100m, memory: 3Gi}
  rebalancer: {replicas: 1, cpu: 100m, memory: 3Gi}
  gateway: {replicas: 2, cpu: 50m, memory: 1Gi}

redis:
  url: ""  # of your own Redis; by default one is bundled. Its password is `redis-password` in the Secret NAME-access.
  image: redis:8
  cpu: 100m
  memory: 1Gi

secrets:
  # Make NAME-tls (tls.crt, tls.key, ca.crt), NAME-gateway-tls and NAME-access (tokens, redis-password), once.
  # Helm makes them if it can see the cluster. Under `helm template` and Argo CD a Job does, except in shadow mode.
  # With false, bring your own; deploy/make-secrets.sh shows what they hold.
  generate: true

networkPolicy:
  enabled: true
  gatewayFrom: [{podSelector: {}}]  # who may reach the gateway and the console
  metricsFrom: [{namespaceSelector: {}}]

# A FlowSchema and a priority level of berth's own at the API server, with queues by namespace. Without them, one
# namespace's slow webhook delays the binds of the others by seconds. Shadow mode has no binds, and gets neither.
flowControl:
  enabled: true

# A PrometheusRule with the rules of alerts.yaml. It needs the Prometheus operator.
alerts: false

monitoring:
  podMonitor: false  # it needs the Prometheus operator
  interval: 30s
  labels: {}  # by which your Prometheus selects PodMonitors and rules, such as {release: kube-prometheus-stack}
  # The label `job` of berth's series, which is all that the alerts and the dashboard look at. The PodMonitor sets it.
  job: ""  # by default NAMESPACE/NAME
  runbookUrl: docs/runbook.md  # where you serve that page
  dashboard: false  # a ConfigMap with dashboard.json, for Grafana's sidecar
  dashboardLabels: {grafana_dashboard: "1"}

# For every service, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}
# For every pod, Redis's too.
podAnnotations: {}
podLabels: {}
tolerations: []
nodeSelector: {}
priorityClassName: system-cluster-critical
# Outside kube-system, GKE admits a system-* priority class only where a ResourceQuota covers it.
priorityClassQuota: true
