#!/bin/bash
# Installs Sluice from the .deb and the archive in dist/ and from a clone of this repository, and uses each as root and
# as an ordinary user. It needs root, and removes what it installed.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD user=65534
fail() { echo "FAIL: $*" >&2; exit 1; }
((EUID == 0)) || fail "this needs root"
if dpkg-query -s sluice &>/dev/null || [[ -e /etc/sluice ]]; then fail "Sluice is installed here, and would be removed"; fi
package=(dist/sluice_*_"$(dpkg --print-architecture)".deb)
[[ -f ${package[0]} ]] || fail "there is no package for this machine in dist/; run \`make dist\` first"
(cd dist && sha256sum --quiet --check SHA256SUMS)

scratch=$(mktemp -d /var/tmp/sluice-install.XXXXXX)
chmod 755 "$scratch"
trap 'dpkg --purge sluice >/dev/null 2>&1; rm -rf "$scratch"' EXIT

# use runs in an empty folder, with nothing of this script's environment.
use() {
	set -euo pipefail
	trap 'echo "FAIL: $BASH_COMMAND" >&2; cat "$HOME/log" >&2' ERR
	sluice up >"$HOME/log" 2>&1 &
	stack=$!
	trap 'kill $stack && wait $stack' EXIT
	until grep -qs 'is ready' "$HOME/log"; do kill -0 $stack && sleep 0.1 || exit 1; done

	printf 'b\na\n' >list
	[[ $(sluice run --id sort -- 'sort -o list list && touch made && cat list') == $'a\nb' ]]
	[[ $(<list) == $'a\nb' && -O made ]]
	[[ $(sluice diff sort) == *'+++ b/list'* ]]
	sluice undo sort >/dev/null
	[[ $(<list) == $'b\na' && ! -e made ]]
	status=0
	sluice run -- 'sudo true' 2>/dev/null || status=$?
	((status == 126))
	[[ $(sluice log --status denied) == *'sudo true'* ]]
	echo "ok: $(command -v sluice) as $(id -un): $(sluice version)"
}

# use_as_both FOLDER uses the sluice in that folder.
use_as_both() {
	local id home
	for id in 0 $user; do
		home=$(mktemp -d "$scratch/home.XXXXXX")
		mkdir "$home/project"
		chown -R "$id:$id" "$home"
		env -i -C "$home/project" HOME="$home" PATH="$1:/usr/bin:/bin" \
			setpriv --reuid "$id" --regid "$id" --clear-groups bash -c "$(declare -f use); use"
	done
}

# try PREFIX
try() {
	use_as_both "$1/bin"
	bash -n "$1/share/bash-completion/completions/sluice"
	"$1/libexec/sluice/dispatcher" --help 2>/dev/null
	"$1/libexec/sluice/worker" --help 2>/dev/null
	if ! command -v systemd-analyze >/dev/null; then
		echo "skipped: systemd-analyze is not installed"
		return
	fi
	# It reports an unknown setting, but still exits with 0.
	local faults
	faults=$(systemd-analyze verify "$1"/lib/systemd/system/sluice*.service 2>&1 &&
		XDG_RUNTIME_DIR=$scratch systemd-analyze --user verify "$1"/lib/systemd/user/sluice.service 2>&1) || fail "$faults"
	[[ $faults != *sluice* ]] || fail "$faults"
	echo "ok: the units in $1/lib/systemd pass systemd-analyze verify"
}

dpkg --install "${package[0]}" >/dev/null
echo '# edited' >>/etc/sluice/sluice.yaml
dpkg --install "${package[0]}" >/dev/null
grep -q '# edited' /etc/sluice/sluice.yaml || fail "installing again replaced the config"
try /usr
if [[ -e /etc/apparmor.d/abi/4.0 ]]; then
	apparmor_parser --skip-kernel-load --skip-cache /etc/apparmor.d/sluice
	echo "ok: the AppArmor profile compiles"
else
	[[ ! -L /etc/apparmor.d/sluice ]] || fail "the AppArmor profile was installed for a parser that cannot read it"
	echo "skipped: the AppArmor profile needs AppArmor 4"
fi
dpkg --purge sluice >/dev/null
[[ ! -e /usr/bin/sluice && ! -e /etc/sluice && ! -L /etc/apparmor.d/sluice ]] || fail "a purge left files behind"

tar -C "$scratch" -xf dist/sluice_*_linux_"$(dpkg --print-architecture)".tar.gz
use_as_both "$scratch"/sluice_*

git clone --quiet "file://$checkout" "$scratch/clone"
make --silent -C "$scratch/clone" build install PREFIX="$scratch/prefix"
rm -rf "$scratch/clone"
try "$scratch/prefix"
