# All of Sluice on one machine: docker compose up --build --wait. See docs/compose.md.
name: sluice

x-service: &service
  restart: unless-stopped
  logging: {driver: local}

x-probe: &probe
  interval: 5s
  timeout: 3s
  start_period: 2m

x-sluice: &sluice
  <<: *service
  image: sluice:local
  pull_policy: never
  init: true
  environment: {SLUICE_CONFIG: /etc/sluice/sluice.yaml}

x-worker: &worker
  <<: *sluice
  user: root
  command: [sh, -c, "install -d -o sluice -g sluice /data/workspace && exec worker"]
  environment: {SLUICE_CONFIG: /etc/sluice/sluice.yaml, SLUICE_STATE: /data/state}
  # Longer than worker.drain_timeout.
  stop_grace_period: 90s
  depends_on:
    nats: {condition: service_healthy}
  healthcheck:
    <<: *probe
    test: [CMD, curl, -fsS, "http://127.0.0.1:8081/readyz"]
  networks: [bus]

services:
  # Makes the secrets that are missing, and gives each service a volume with only its own.
  setup:
    image: sluice:local
    build: .
    user: root
    command: [bash, /setup.sh, /secrets]
    environment: {SLUICE_NATS_URL: "nats://127.0.0.1:${NATS_PORT:-4222}"}
    network_mode: none
    volumes:
      - ./deploy/compose/setup.sh:/setup.sh:ro
      - dispatcher:/var/lib/sluice
      - nats-secrets:/secrets/nats
      - clickhouse-secrets:/secrets/clickhouse
      - worker-secrets:/secrets/worker
      - grafana-secrets:/secrets/grafana

  nats:
    <<: *service
    image: nats:2.15-alpine
    command: [nats-server, --config, /etc/nats/nats.conf]
    depends_on: &set-up
      setup: {condition: service_completed_successfully}
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes:
      - ./deploy/compose/nats.conf:/etc/nats/nats.conf:ro
      - nats-secrets:/etc/nats/secrets:ro
      - nats:/data
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]
    networks: [bus]

  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:26.8
    depends_on: *set-up
    volumes:
      - clickhouse-secrets:/etc/clickhouse-server/users.d
      - clickhouse:/var/lib/clickhouse
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8123/ping"]
    networks: [record]

  # It does not wait for ClickHouse, since jobs go on without it.
  dispatcher:
    <<: *sluice
    command: [dispatcher]
    environment:
      SLUICE_CONFIG: /etc/sluice/sluice.yaml
      SLUICE_HTTP_URL: http://127.0.0.1:${CONSOLE_PORT:-8080}
    cap_drop: [ALL]
    read_only: true
    depends_on:
      nats: {condition: service_healthy}
    ports: ["127.0.0.1:${CONSOLE_PORT:-8080}:8080"]
    volumes:
      - ./deploy/compose/dispatcher.yaml:/etc/sluice/sluice.yaml:ro
      - dispatcher:/var/lib/sluice
    healthcheck:
      <<: *probe
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/readyz"]
    networks: [bus, record]

  worker-native:
    <<: *worker
    # It makes namespaces and mounts. The commands that it runs have no privileges, and their own filters.
    cap_add: [SYS_ADMIN, SYS_PTRACE, NET_ADMIN]
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    volumes:
      - ./deploy/compose/worker-native.yaml:/etc/sluice/sluice.yaml:ro
      - worker-secrets:/secrets:ro
      - worker-native:/data

  worker-docker:
    <<: *worker
    volumes:
      - ./deploy/compose/worker-docker.yaml:/etc/sluice/sluice.yaml:ro
      - worker-secrets:/secrets:ro
      - worker-docker:/data
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]
    networks: [bus, record]

  grafana:
    <<: *service
    image: grafana/grafana:13.3.1
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/admin-password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    depends_on: *set-up
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-secrets:/secrets:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]
    networks: [record]

# Workers cannot reach the audit record.
networks:
  bus:
  record:

volumes:
  nats:
  clickhouse:
  dispatcher:
  worker-native:
  worker-docker:
  prometheus:
  grafana:
  nats-secrets:
  clickhouse-secrets:
  worker-secrets:
  grafana-secrets:
