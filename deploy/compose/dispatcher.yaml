nats:
  url: nats://nats:4222
http:
  listen: 0.0.0.0:8080
audit:
  clickhouse:
    url: clickhouse://sluice@clickhouse:9000/sluice
    password_file: /var/lib/sluice/passwords/clickhouse
