#!/bin/bash
# Usage: install.sh PROGRAMS PREFIX [DESTDIR]
# Lays out the programs in the folder PROGRAMS, with completions, systemd units and the AppArmor profile.
set -euo pipefail
umask 022
programs=$1 prefix=${2%/} root=${3:-}${2%/}
source=$(dirname "$0")/..
[[ $prefix =~ ^(/[A-Za-z0-9._+-]+)+$ ]] || { echo "PREFIX must be an absolute path of letters, digits and ._+-, since units name it" >&2; exit 1; }
[[ -f $programs/sluice ]] || { echo "there is no $programs/sluice; run \`make build\` first" >&2; exit 1; }

# put PATH writes standard input to a file below the prefix.
put() { mkdir -p "$(dirname "$root/$1")" && cat >"$root/$1"; }
relocated() { sed -E "s#/usr/(bin|libexec)/#$prefix/\1/#" "$1"; }

install -D -t "$root/bin" "$programs/sluice"
install -D -t "$root/libexec/sluice" "$programs/dispatcher" "$programs/worker"
for unit in "$source"/deploy/systemd/*/*.service; do
	relocated "$unit" | put "lib/systemd/${unit#"$source"/deploy/systemd/}"
done
relocated "$source/deploy/apparmor/sluice" | put share/sluice/apparmor/sluice

# NATIVE is a sluice that runs here, if PROGRAMS are for another processor.
native=${NATIVE:-$programs/sluice}
zsh=site-functions
[[ $prefix != /usr ]] || zsh=vendor-completions
"$native" completion bash | put share/bash-completion/completions/sluice
"$native" completion zsh | put "share/zsh/$zsh/_sluice"
"$native" completion fish | put share/fish/vendor_completions.d/sluice.fish
