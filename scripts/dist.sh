#!/bin/bash
# Usage: dist.sh OS/ARCH...
# Builds an archive for each target, a .deb for each Linux one, and their checksums, in dist/.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
for target; do
	[[ $target =~ ^(linux|darwin|windows)/(amd64|arm64)$ ]] || { echo "unknown target $target; expected one such as linux/amd64" >&2; exit 1; }
done
export CGO_ENABLED=0 SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)} TZ=UTC LC_ALL=C
version=${VERSION:-$(git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null ||
	echo "0.0.0-$(date -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S)-$(git describe --always --abbrev=12 --exclude '*' --dirty)")}
version=${version#v}
[[ $version =~ ^[0-9][A-Za-z0-9.+-]*$ ]] || { echo "VERSION must look like 1.2.3, not $version" >&2; exit 1; }

rm -rf dist && mkdir dist
out=$PWD/dist work=$PWD/dist/.work
trap 'rm -rf "$work"' EXIT

# build OS/ARCH puts the programs in $work/OS/ARCH, once. Only Linux gets the services.
build() {
	local packages=./cmd/sluice
	[[ $1 != linux/* ]] || packages=./cmd/...
	[[ -d $work/$1 ]] || GOOS=${1%/*} GOARCH=${1#*/} go build -trimpath -o "$work/$1/" \
		-ldflags "-s -w -X $(go list -m)/internal/version.stamped=v$version" $packages
}

# documents OS/ARCH DIR adds the manual, the files that it links to, and the licences of the modules that are linked in.
documents() {
	mkdir -p "$2"
	git ls-files -z LICENSE README.md CHANGELOG.md docs examples deploy 'schemas/*.json' | xargs -0 cp --parents -t "$2"
	GOOS=${1%/*} GOARCH=${1#*/} go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/sluice |
		{ echo "go $(go env GOROOT)"; sort -u; } | while read -r module dir; do
		printf '\n======== %s\n\n' "$module"
		find "$dir" -maxdepth 1 -type f -iregex '.*/\(licen[sc]e\|notice\|copying\)[^/]*' | sort | xargs -r -d '\n' cat
	done >"$2/THIRD-PARTY-LICENSES"
}

# archive OS/ARCH
archive() {
	local name=sluice_${version}_${1/\//_}
	documents "$1" "$work/$name"
	cp "$work/$1"/* "$work/$name"
	find "$work/$name" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	if [[ $1 == windows/* ]]; then
		(cd "$work" && find "$name" | sort | zip -qX@ "$out/$name.zip")
	else
		tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -c "$name" | gzip -n >"$out/$name.tar.gz"
	fi
}

# package linux/ARCH. In a Debian version, ~ sorts a pre-release before its release.
package() {
	local arch=${1#*/} root=$work/deb/$1 host
	host=$(go env GOHOSTOS)/$(go env GOHOSTARCH)
	build "$host"
	NATIVE=$work/$host/sluice scripts/install.sh "$work/$1" /usr "$root"
	documents "$1" "$root/usr/share/doc/sluice"
	mv "$root"/usr/share/doc/sluice/{LICENSE,copyright}
	install -D -m 644 -t "$root/etc/sluice" deploy/debian/sluice.yaml
	install -D -t "$root/DEBIAN" deploy/debian/{postinst,prerm,postrm}
	install -m 644 -t "$root/DEBIAN" deploy/debian/conffiles
	sed "s/@VERSION@/${version//-/\~}/; s/@ARCH@/$arch/; s/@SIZE@/$(du -sk --apparent-size "$root" | cut -f1)/" \
		deploy/debian/control >"$root/DEBIAN/control"
	echo "Maintainer: ${MAINTAINER:-$(git log -1 --format='%an <%ae>')}" >>"$root/DEBIAN/control"
	(cd "$root" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
	dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$out/sluice_${version}_$arch.deb" >/dev/null
}

for target; do
	echo "building $target"
	build "$target"
	archive "$target"
	[[ $target != linux/* ]] || package "$target"
done
cd "$out"
sha256sum sluice_* | tee SHA256SUMS
