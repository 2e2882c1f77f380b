# The targets are those of compose.yaml. Elsewhere, list your own dispatchers and workers.
global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: sluice
    static_configs:
      - targets: [dispatcher:8080, worker-native:8081, worker-docker:8081]
