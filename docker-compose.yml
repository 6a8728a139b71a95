# A standalone berth. Ports are published on loopback only; inside its own network it runs without TLS or tokens.
# To serve a cluster instead, add: -f deploy/compose.kubeconfig.yml
# For Prometheus with berth's alerts, add: --profile prometheus
name: berth

x-berth: &berth
  image: berth:local
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: {condition: service_healthy}
  healthcheck:
    test: >-
      python -c "import http.client; probe = http.client.HTTPConnection('127.0.0.1', 9090);
      probe.request('GET', '/readyz'); exit(probe.getresponse().status != 200)"
    interval: 10s
    timeout: 5s
    start_period: 60s
  environment: &environment
    BERTH_REDIS: redis://redis:6379
    BERTH_LISTEN: 0.0.0.0:7070
    BERTH_METRICS_LISTEN: 0.0.0.0:9090
    BERTH_INSECURE: "true"
    BERTH_PEER: >-
      queue=queue:7070 worker=worker:7070 binder=binder:7070 watcher=watcher:7070
      estimator=estimator:7070 rebalancer=rebalancer:7070
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]  # it answers with an error while it loads
      interval: 2s
      start_period: 60s
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]
  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [prometheus]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/chart/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]
  watcher:
    <<: *berth
    command: [serve, watcher]
  queue:
    <<: *berth
    command: [serve, queue]
  worker:
    <<: *berth
    command: [serve, worker]
    deploy: {replicas: 2}
  binder:
    <<: *berth
    command: [serve, binder]
  estimator:
    <<: *berth
    command: [serve, estimator]
  rebalancer:
    <<: *berth
    command: [serve, rebalancer]
  gateway:
    <<: *berth
    build: .  # once, for all of them
    command: [serve, gateway]
    environment:
      <<: *environment
      BERTH_CONSOLE: 0.0.0.0:7080
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7080:7080"]

volumes:
  redis:
