#!/bin/bash
# step.sh FOLDER COMMAND...: runs each command through Sluice in the current folder, and stops at the
# first that fails. Nobody watches a pipeline, so a job that needs approval fails at once, as a denied
# one does. However it ends, the signed audit is left in FOLDER.
set -euo pipefail
artifacts=${1:?usage: step.sh FOLDER COMMAND...}
shift
mkdir -p "$artifacts"

leave_audit() {
	sluice audit export >"$artifacts/audit.jsonl"
	sluice audit status --json >"$artifacts/audit-status.json" # has the key that verifies it
}
trap leave_audit EXIT

for command in "$@"; do
	id=ci-$(date +%s)-$RANDOM-$RANDOM
	sluice run --no-wait --apply on_success --id "$id" -- "$command" || {
		status=$?
		sluice cancel "$id" >/dev/null 2>&1 || true # so that a later approval starts nothing
		exit "$status"
	}
done
