# The addresses are those of compose.yaml. The dashboards name these uids.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: sluice-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData: {timeInterval: 10s}
  - name: ClickHouse
    uid: sluice-clickhouse
    type: grafana-clickhouse-datasource
    jsonData: {host: clickhouse, port: 9000, protocol: native, username: grafana, defaultDatabase: sluice}
    secureJsonData: {password: "$__file{/secrets/clickhouse-password}"}
