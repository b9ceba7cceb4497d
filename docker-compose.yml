# docker compose up -d --build, then open http://localhost:8090. docs/deploy.md describes the profiles.
name: tocsin

x-service: &service
  restart: unless-stopped
  logging: {driver: local}  # rotated, unlike the default

x-environment: &environment
  TOCSIN_BOOTSTRAP: kafka:19092
  TOCSIN_CONFIG: /etc/tocsin/tocsin.toml
  TOCSIN_MODEL_STORE: /models
  TOCSIN_UI_URL: ${TOCSIN_UI_URL:-http://localhost:8090/}

x-tocsin: &tocsin
  <<: *service
  build: {context: ., dockerfile: infra/Dockerfile}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *environment
  volumes:
    - ./infra/tocsin.toml:/etc/tocsin/tocsin.toml:ro
    - models:/models
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    <<: *service
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Setting one of these discards all of the image's defaults, so the list is complete.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,QUORUM://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,QUORUM:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: QUORUM
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      retries: 5
      start_period: 1m

  # No published port and no container name, so that `--scale pipeline=3` works.
  pipeline:
    <<: *tocsin
    command: [run]
    environment:
      <<: *environment
      TOCSIN_HTTP_HOST: 0.0.0.0
    shm_size: 1gb
    stop_grace_period: 1m  # to finish its batches and write a checkpoint
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s
      timeout: 10s
      start_period: 3m

  receive:
    <<: *tocsin
    command: [receive]
    environment:
      <<: *environment
      TOCSIN_RECEIVE_HOST: 0.0.0.0
    ports: ["127.0.0.1:9201:9201"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9201/readyz')"]
      interval: 10s
      timeout: 10s
      start_period: 1m

  trainer:
    <<: *tocsin
    command: [refresh, --schedule]
    shm_size: 1gb
    cpu_shares: 256  # scoring comes first
    depends_on:
      pipeline: {condition: service_healthy}

  ui:
    <<: *tocsin
    # The page has no login, so it is read-only once it is shared.
    command: [ui, "--${TOCSIN_UI_URL:+no-}actions"]
    environment:
      <<: *environment
      TOCSIN_UI_HOST: 0.0.0.0
    ports: ["127.0.0.1:8090:8090"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8090/healthz')"]
      interval: 10s
      timeout: 10s
      start_period: 1m

  traffic:
    <<: *tocsin
    profiles: [demo]
    command: [demo, --send-only]

  telegraf:
    <<: *service
    profiles: [telegraf]
    image: telegraf:1.39
    environment:
      HOST_MOUNT_PREFIX: /hostfs
      HOST_PROC: /hostfs/proc
      HOST_SYS: /hostfs/sys
      HOST_NAME: ${HOST_NAME:-docker-host}
    volumes:
      - ./infra/telegraf.conf:/etc/telegraf/telegraf.conf:ro
      - /proc:/hostfs/proc:ro
      - /sys:/hostfs/sys:ro
    depends_on:
      pipeline: {condition: service_healthy}  # which creates the topic

  notify:
    <<: *tocsin
    profiles: [monitoring]
    command: [notify]
    environment:
      <<: *environment
      TOCSIN_ALERTMANAGER_URL: http://alertmanager:9093
      TOCSIN_WEBHOOK_URL:  # from your shell or .env, if it is set

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: prom/prometheus:v3.14.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.enable-remote-write-receiver  # for export
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./infra/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./infra/prometheus-rules.yml:/etc/prometheus/prometheus-rules.yml:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 15s

  # CPU, memory and disks are the host's. The network is the container's, since it has no port on the host.
  node-exporter:
    <<: *service
    profiles: [monitoring]
    image: prom/node-exporter:v1.12.1
    command: [--path.rootfs=/host]
    pid: host
    volumes: ["/:/host:ro"]

  export:
    <<: *tocsin
    profiles: [monitoring]
    command: [export]
    environment:
      <<: *environment
      TOCSIN_EXPORT_URL: http://prometheus:9090/api/v1/write

  grafana:
    <<: *service
    profiles: [monitoring]
    image: grafana/grafana:13.2.4
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # to look, as on tocsin's own page
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"  # whose password everybody knows
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tocsin.json
    volumes:
      - ./infra/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./infra/grafana/dashboards:/etc/grafana/dashboards:ro

  alertmanager:
    <<: *service
    profiles: [monitoring]
    image: prom/alertmanager:v0.34.0
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./infra/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9093/-/ready"]
      interval: 15s

volumes:
  kafka:
  models:
  prometheus:
  alertmanager:
