# Each test starts a clickhouse-server of its own. Debian puts the program outside some users' PATH.
export PATH="$PATH:/usr/sbin"

# chdb, a current ClickHouse engine, on which the tests run the same SQL.
npm --prefix checks install --no-save --ignore-scripts --no-audit --no-fund
npm --prefix checks run typecheck
