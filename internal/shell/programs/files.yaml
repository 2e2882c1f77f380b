# Programs that read, filter and change files.

cat: {kind: read, prints: input}
tac rev nl fold fmt expand unexpand column colrm pr paste join comm cmp tsort look strings od hexdump hd: {kind: read}
zcat bzcat xzcat zstdcat lz4cat zless zmore zdiff zcmp zipinfo bat batcat more most: {kind: read}
less: {kind: read, options: {write: -o -O --log-file}}
head tail: {kind: read, prints: lines, options: {text: -n --lines -c --bytes --pid -s}}
wc md5sum sha1sum sha224sum sha256sum sha384sum sha512sum shasum b2sum cksum sum md5 base32 basenc base64: {kind: read}
cut: {kind: read, options: {text: -d --delimiter -f --fields -c --characters -b --bytes --output-delimiter}}
nm objdump readelf size ldd addr2line c++filt identify ffprobe pdfinfo: {kind: read}
file: {kind: read, operands: text..., with: {-C --compile: {kind: edit}}}
diff colordiff diff3: {kind: read, options: {text: -I -x --exclude -U -L --label -W}}
tr seq expr yes factor numfmt cal bc envsubst tput clear getopt uuidgen sync: {kind: read, operands: text...}
ls dir vdir exa eza lsd: {kind: read, operands: text..., prints: names, options: {text: -I --ignore -w}}
stat du namei getfacl lsattr mountpoint pathchk: {kind: read, operands: text...}
tree: {kind: read, operands: text..., options: {text: -I -P -L, write: -o}, with: {-R: {kind: edit}}}
realpath readlink: {kind: read, operands: text..., prints: absolute}
dirname: {kind: read, operands: text..., prints: dirname}
basename: {kind: read, operands: text..., prints: basename}
find gfind: {kind: read, prints: found}
fd fdfind:
  kind: read
  operands: text read...
  prints: paths
  options: {text: -e --extension -t --type -E --exclude -d --max-depth -S --size, command: -x --exec -X --exec-batch}
  with: {-x --exec -X --exec-batch: {kind: run}}
locate plocate: {kind: read, operands: text...}
grep egrep fgrep zgrep zegrep bzgrep xzgrep ggrep:
  kind: read
  operands: text read...
  prints: lines
  options:
    text: -e --regexp -A -B -C -m -d -D --after-context --before-context --context --max-count --include --exclude --exclude-dir --label
    read: -f --file --exclude-from
  with:
    -e --regexp -f --file: {operands: read...}
    -l --files-with-matches -L --files-without-match: {prints: paths}
rg ag ack:
  kind: read
  operands: text read...
  prints: lines
  options:
    text: >-
      -e --regexp -A -B -C -m -g --glob --iglob -t --type -T --type-not -r --replace -j -M -E -d --max-depth --max-count
      --after-context --before-context --context --sort --color --type-add --ignore-dir --pre --hostname-bin --pager
    read: -f --file --ignore-file
  with:
    -e --regexp -f --file: {operands: read...}
    --files: {operands: read..., prints: paths}
    -l --files-with-matches: {prints: paths}
    --pre --hostname-bin --pager: {kind: run}
sort:
  kind: read
  prints: lines
  options: {text: -k --key -t --field-separator -S --buffer-size --compress-program, write: -o --output -T --temporary-directory}
  with: {--compress-program: {kind: run}}
uniq: {kind: read, operands: read write, prints: lines, options: {text: -f -s -w}}
shuf: {kind: read, options: {text: -n -i, write: -o --output}, with: {-e --echo: {operands: text...}}}
xxd: {kind: read, operands: read write, style: long, options: {text: -l -len -s -seek -c -cols -g -o -n}}
iconv: {kind: read, options: {text: -f --from-code -t --to-code, write: -o --output}}
sed gsed:
  kind: read
  operands: sed read...
  options: {sed: -e --expression, read: -f --file, text: -l --line-length, attached: -i --in-place}
  with:
    -e --expression: {operands: read...}
    -f --file: {kind: run, operands: read...}
    -i --in-place: {kind: edit, edits: true}
awk gawk mawk nawk:
  kind: read
  operands: awk read...
  options: {text: -F --field-separator -v --assign -i --include -l --load, awk: -e --source, read: -f --file -E --exec}
  with:
    -e --source: {operands: read...}
    -f --file -E --exec: {kind: run, operands: read...}
    -i --include: {kind: run, edits: true}
    -l --load -o -p -d --profile --pretty-print --dump-variables: {kind: run}
jq gojq jaq:
  kind: read
  operands: text read...
  options: {text: --indent, read: -f --from-file, pair: --arg --argjson}
  with: {-f --from-file: {operands: read...}}
yq: {kind: read, with: {-i --inplace --in-place: {kind: edit, operands: text write...}, -s --split-exp: {kind: edit}}}
json.tool: {kind: read, operands: read write, options: {text: --indent}}
xmllint: {kind: read, style: long, options: {text: --xpath, write: -o --output}, with: {--shell: {kind: edit}}}
cloc tokei scc: {kind: edit}
man info apropos whatis tldr: {kind: read, operands: text..., options: {shell: -P --pager}}

mktemp: {kind: read, operands: write, prints: "=/tmp/tmp.*", options: {write: -p}, with: {-t --tmpdir: {operands: text}}}
tee: {kind: read, operands: write..., prints: input}
sponge: {kind: edit, operands: write, prints: input}
touch: {kind: edit, operands: write..., prints: nothing, options: {text: -d --date -t -r --reference}}
mkdir mkfifo: {kind: edit, operands: write..., prints: nothing, options: {text: -m --mode}}
mknod: {kind: edit, operands: write text...}
truncate fallocate: {kind: edit, operands: write..., options: {text: -s --size -r --reference -l --length -o --offset}}
dos2unix unix2dos strip: {kind: edit, operands: write...}
rm rmdir unlink trash trash-put srm: {kind: edit, operands: delete..., prints: nothing, with: {-r -R --recursive: {recursive: true}}}
rimraf del-cli: {kind: edit, operands: delete..., recursive: true}
shred wipe: {kind: edit, operands: write..., options: {text: -n --iterations -s --size}, with: {-u --remove: {operands: delete...}}}
cp:
  kind: edit
  operands: read... destination
  options: {destination: -t --target-directory, text: -S --suffix}
  with: {-t --target-directory: {operands: read...}}
install:
  kind: edit
  operands: read... destination
  options: {destination: -t --target-directory, text: -m --mode -o --owner -g --group -S --suffix}
  with: {-t --target-directory: {operands: read...}, -d --directory: {operands: write...}, -s --strip: {}, --strip-program: {kind: run}}
mv:
  kind: edit
  operands: move... destination
  recursive: true
  options: {destination: -t --target-directory, text: -S --suffix}
  with: {-t --target-directory: {operands: move...}}
ln link:
  kind: edit
  operands: link... destination
  options: {destination: -t --target-directory, text: -S --suffix}
  with: {-t --target-directory: {operands: link...}}
rename prename: {operands: text write...}
chmod:
  kind: edit
  operands: text mode...
  options: {text: --reference}
  with: {-R --recursive: {recursive: true}, --reference -r -w -x -X -s -t: {operands: mode...}}
chown chgrp chcon:
  kind: edit
  operands: text mode...
  options: {text: --reference --from}
  with: {-R --recursive: {recursive: true}, --reference: {operands: mode...}}
chattr setfacl setfattr: {kind: edit, operands: mode..., options: {text: -m -x -n -v --modify --set}, with: {-R --recursive: {recursive: true}}}
setcap: {kind: edit, operands: text mode...}
dd dcfldd: {kind: read, operands: setting..., options: {read: if=, write: of=}}
pv: {kind: read, prints: input, options: {write: -o --output}}
split: {kind: edit, operands: read write, options: {text: -b -l -n -a -C, shell: --filter}}
csplit: {kind: edit, operands: read text..., writes: ., options: {write: -f --prefix}}
patch: {kind: edit, operands: write read, writes: ., options: {text: -p -F, read: -i --input, write: -o --output -r, dir: -d --directory}}
ed ex vi vim nvim nano emacs: {operands: write..., options: {text: -c --cmd -u --eval}}
gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd lz4 pigz brotli compress uncompress:
  kind: edit
  operands: write...
  options: {write: -o, text: -S --suffix -T}
  with: {-c --stdout --to-stdout -l --list -t --test: {kind: read, operands: read...}}
tar gtar bsdtar:
  kind: edit
  style: bundled
  operands: read...
  options:
    archive: -f --file
    write: --index-file -g --listed-incremental --volno-file
    read: -T --files-from -X --exclude-from
    dir: -C --directory
    text: --exclude --strip-components --transform --owner --group --mode --mtime --format -b -H -N --checkpoint-action
    shell: -I --use-compress-program --to-command
  with:
    -x --extract --get: {operands: text..., writes: .}
    -t --list -d --diff: {kind: read, operands: text...}
    --remove-files: {operands: move..., recursive: true}
    --checkpoint: {}
    --checkpoint-action -F --info-script --rsh-command: {kind: run}
zip: {kind: edit, operands: write read..., options: {text: -x -i -P}, with: {-m --move: {operands: write move..., recursive: true}, -T: {kind: run}}}
unzip: {kind: edit, operands: read text..., writes: ., options: {dir: -d, text: -P}, with: {-l -p -t -v -Z -z: {kind: read}}}
7z 7za 7zz:
  kind: edit
  options: {write: -o}
  commands: {a u d: {operands: write read...}, x e: {writes: .}, l t: {kind: read}}
cpio: {kind: edit, options: {dir: -D --directory, write: -O}, with: {-i --extract: {writes: .}, -p --pass-through: {operands: write}}}
rsync:
  kind: edit
  operands: remote-read... remote-write
  options:
    text: >-
      -e --rsh --exclude --include -f --filter --chmod --chown --port --bwlimit --timeout --rsync-path --link-dest
      --max-size --min-size --suffix --info --out-format --password-file
    read: --exclude-from --include-from --files-from
    write: --log-file --backup-dir -T --temp-dir
  with:
    -e --rsh: {kind: run}
    --delete --del --delete-before --delete-during --delete-after --delete-delay --delete-excluded:
      {operands: remote-read... remote-delete, recursive: true}
    --remove-source-files: {operands: remote-delete... remote-write, recursive: true}
gpg gpg2: {options: {write: -o --output, host: --keyserver, text: --homedir}, with: {--recv-keys --send-keys --search-keys --refresh-keys: {reaches: unknown}}}
ssh-keygen: {kind: edit, operands: text..., options: {archive: -f, text: -t -b -C -N -P}, with: {-y -l: {kind: read}}}
pandoc dot: {options: {write: -o --output}}
convert magick: {operands: read... write, style: long}
ffmpeg: {operands: write..., style: long, options: {remote-read: -i}}
