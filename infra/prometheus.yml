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
  - job_name: tocsin-receive
    dns_sd_configs:
      - {names: [receive], type: A, port: 9201}
  - job_name: node
    scrape_interval: 10s
    static_configs:
      - targets: ["node-exporter:9100"]

remote_write:
  - url: http://receive:9201/api/v1/write
    send_native_histograms: true
    write_relabel_configs:
      - {source_labels: [job], regex: node, action: keep}
      - {source_labels: [__name__], regex: "tocsin:.*", action: drop}
