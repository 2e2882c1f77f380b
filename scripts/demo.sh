#!/bin/bash
# Runs an allowed command, a denied one and an undo through Sluice, on a throwaway copy of a Go package.
set -euo pipefail
scratch=$(mktemp -d /var/tmp/sluice-demo.XXXXXX)
export SLUICE_STATE=$scratch/state
cp -r "$(dirname "$0")/../internal/spell" "$scratch/project"
cd "$scratch/project"
go mod init example.com/spell 2>/dev/null

sluice up >"$scratch/log" 2>&1 &
stack=$!
trap 'kill $stack 2>/dev/null && wait $stack; chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
until grep -q 'is ready' "$scratch/log"; do
	kill -0 $stack 2>/dev/null || { cat "$scratch/log"; sluice doctor; exit 1; }
	sleep 0.05
done

# show STATUS COMMAND... prints a command, runs it, and expects that exit status.
show() {
	local status=0 word
	printf '\n$'
	for word in "${@:2}"; do [[ $word == *' '* ]] && printf " '%s'" "$word" || printf ' %s' "$word"; done
	echo
	"${@:2}" || status=$?
	((status == $1))
}

show 0 sluice run -- 'go test ./...'
show 126 sluice run -- 'sudo make install'
show 0 sluice run --id tidy -- 'rm *_test.go && echo done > NOTES'
show 0 ls
show 0 sluice undo tidy
show 0 ls
show 0 sluice log
