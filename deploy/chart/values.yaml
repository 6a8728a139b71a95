# Build it from the Dockerfile, and push it where the cluster can pull it.
image: berth:0.1.0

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
  provider: ""  # cluster-api: set the replicas of MachineDeployments
  limits: {}  # for the whole cluster, such as {cpu: 2000}

rebalancer:
  policy: {}  # the body of a DeschedulerPolicy
  evict: false
  otherSchedulers: false
  balanceWindowSeconds: 3600  # in this time, a workload loses at most as many pods for balance as it has; 0: no limit
  metricsSource: ""  # a Prometheus URL, or kubernetes

# The watcher, the estimator and the rebalancer run once, under a lease; a second replica would only stand by.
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

# For every service, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}
tolerations: []
nodeSelector: {}
priorityClassName: system-cluster-critical
