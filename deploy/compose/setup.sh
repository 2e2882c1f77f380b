#!/bin/bash
# setup.sh DIR: makes the secrets that $SLUICE_STATE lacks, and writes each service's share of them
# under DIR. Run it again after adding or revoking an agent or an operator.
set -euo pipefail
cd "$1"

# password NAME prints a password that is made once.
password() {
	local file=$SLUICE_STATE/passwords/$1
	[[ -s $file ]] || (umask 077 && mkdir -p "${file%/*}" && od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$file")
	cat "$file"
}

# publish FILE replaces it whole. Its volume, which one service has, is what keeps it private.
publish() {
	mkdir -p "${1%/*}"
	cat >"$1.new"
	mv "$1.new" "$1"
}

accounts=$(sluice nats-config)
publish nats/accounts.conf <<<"$accounts"
publish worker/nats.json <"$SLUICE_STATE/services/worker.json"
password grafana | publish grafana/admin-password
password clickhouse-grafana | publish grafana/clickhouse-password

writer=$(password clickhouse | sha256sum)
reader=$(password clickhouse-grafana | sha256sum)
publish clickhouse/sluice.xml <<XML
<clickhouse>
  <profiles><dashboards><readonly>2</readonly></dashboards></profiles>
  <users>
    <default><networks replace="replace"><ip>127.0.0.1</ip><ip>::1</ip></networks></default>
    <sluice>
      <password_sha256_hex>${writer%% *}</password_sha256_hex>
      <networks><ip>::/0</ip></networks><profile>default</profile><quota>default</quota>
    </sluice>
    <grafana>
      <password_sha256_hex>${reader%% *}</password_sha256_hex>
      <networks><ip>::/0</ip></networks><profile>dashboards</profile><quota>default</quota>
      <allow_databases><database>sluice</database></allow_databases>
    </grafana>
  </users>
</clickhouse>
XML

chown -R --reference="$SLUICE_STATE" "$SLUICE_STATE"
