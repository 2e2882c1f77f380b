#!/bin/bash
# A coder and a tester share one workspace. The tester sees the coder's commits at once, and neither can change the test.
# It works in a state folder and a project of its own, and removes both.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d /var/tmp/sluice-pair-XXXXXX)
mkdir -p "$scratch/shop/src"
cd "$scratch/shop"
printf 'test:\n\t@. src/price.sh; total 3 4 | tee report.txt | grep -x 12\n' >Makefile
export SLUICE_STATE=$scratch/state SLUICE_POLICY=$here/policy.yaml

sluice up --http off >"$scratch/log" 2>&1 &
stack=$!
trap 'kill $stack; wait $stack; rm -rf "$scratch"' EXIT
until grep -qs 'is ready' "$scratch/log"; do
	kill -0 $stack || { cat "$scratch/log"; exit 1; }
	sleep 0.1
done
sluice agent add coder --role coder --workspace shop >/dev/null
sluice agent add tester --role tester --workspace shop >/dev/null

# as AGENT ID COMMAND runs a job, and says how it went.
as() {
	local status=0
	sluice run --agent "$1" --workspace shop --id "$2" -- "$3" || status=$?
	echo "$1, $2: exit status $status"
}

as coder first-try "echo 'total() { echo \$((\$1 + \$2)); }' > src/price.sh"
as tester first-test 'make test'
as coder weaken-test 'echo test: > Makefile'
as coder fix "sed -i 's/+/*/' src/price.sh"
as tester second-test 'make test'
sluice diff --agent coder fix
sluice log
echo "the project holds:" *
