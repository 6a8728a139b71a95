# For docker-compose.yml. A service's name has an address for each of its replicas.
global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: berth
    dns_sd_configs:
      - {names: [watcher, queue, worker, binder, estimator, rebalancer, gateway], type: A, port: 9090, refresh_interval: 5s}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: component}
