global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [prometheus-rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The service's name resolves to every instance.
  - job_name: tocsin
    dns_sd_configs:
      - {names: [pipeline], type: A, port: 8080}
