# Builtins, shells, and programs that run other programs.
# Each top-level entry in this folder is decoded alone, so anchors cannot cross entries.

": true false cd pushd popd dirs exit return break continue set shift unset wait sleep": {kind: read, operands: text..., prints: nothing}
"test [ export declare local readonly typeset let read mapfile readarray getopts umask ulimit": {kind: read, operands: text..., prints: nothing}
jobs disown fg bg times caller help compgen complete alias unalias kill pkill killall: {kind: read, operands: text...}
history: {kind: read, operands: text..., with: {-a -w: {operands: write}}}
echo: {kind: read, operands: text..., prints: arguments}
printf: {kind: read, operands: text..., prints: format}
pwd: {kind: read, prints: absolute}
shopt: {kind: read, operands: text..., with: {expand_aliases: {kind: run, tags: unknown-code}}}
hash: {kind: read, operands: text..., with: {-p: {kind: run, tags: unknown-code}}}
enable: {kind: read, operands: text..., with: {-f: {kind: run, tags: unknown-code}}}
which type whereis: {kind: read, operands: text..., prints: program}
eval: {kind: read, operands: eval}
source .: {kind: read, operands: source}
trap: {kind: read, operands: shell, with: {-p -l: {operands: text...}}}
command: {kind: read, operands: command, with: {-v -V: {operands: text..., prints: program}}}
builtin nohup setsid busybox toybox chronic unbuffer caffeinate fakeroot eatmydata catchsegv dbus-run-session: {kind: read, operands: command}
exec: {kind: read, operands: command, options: {text: -a}}
env -:
  kind: read
  operands: assign...
  options: {text: -u --unset -a --argv0, dir: -C --chdir, shell-words: -S --split-string}
timeout gtimeout: {kind: read, operands: text command, options: {text: -s --signal -k --kill-after}}
nice: {kind: read, operands: command, options: {text: -n --adjustment}}
ionice: {kind: read, operands: command, options: {text: -c --class -n --classdata -p --pid}}
stdbuf: {kind: read, operands: command, options: {text: -i -o -e --input --output --error}}
time: {kind: read, operands: command, options: {text: -f --format, write: -o --output}}
taskset chrt faketime setarch: {kind: read, operands: text command}
prlimit numactl xvfb-run valgrind tini dumb-init proxychains proxychains4 torsocks ccache sccache rlwrap systemd-cat ssh-agent:
  {kind: test, operands: command, options: {text: -s --server-args -n -f -t}}
strace ltrace: {kind: read, operands: command, options: {text: -e -p -s -P -a -E, write: -o --output}}
perf: {options: {text: -e -F -p -r, write: -o}, commands: {stat record trace: {operands: command}}}
flock: {kind: read, operands: write command, options: {text: -w --timeout --wait -E, shell: -c --command}}
watch: {kind: read, operands: shell-words, options: {text: -n --interval}}
script: {operands: write, options: {shell: -c --command}}
hyperfine: {operands: shell, options: {text: -w --warmup -r --runs -m -M --export-json --export-markdown, shell: -p --prepare -s --setup -c --cleanup}}
entr: {operands: command}
tmux: {operands: text..., options: {text: -L -S -f}, commands: {new new-session new-window split-window: {operands: shell-words, options: {text: -s -n -t -c -x -y}}}}
screen: {operands: command, options: {text: -S -X -p -t}}
cross-env: {kind: test, operands: assign...}
dotenv: {kind: test, operands: command, options: {read: -e -f, text: -v}}
unshare bwrap firejail: {operands: command}
chroot: {operands: text command}
xargs:
  kind: read
  operands: each-input
  prints: lines
  options:
    text: -n --max-args -P --max-procs -L -s --max-chars -d --delimiter -E --process-slot-var
    attached: -i -l -e --replace --max-lines --eof
    placeholder: -I -J
    read: -a --arg-file
parallel:
  operands: each-input
  interprets: shell
  options: {text: -j --jobs -n -N -P -L --colsep --timeout --halt --delay --retries, placeholder: -I, read: -a --arg-file, write: --joblog, host: -S --sshlogin}
bash sh dash ash zsh ksh mksh rbash fish csh tcsh:
  kind: read
  interprets: shell
  operands: script
  options: {text: -o +o -O +O, read: --rcfile --init-file}
  with:
    -c: {operands: shell}
    -s: {operands: text...}
    -n: {operands: read..., interprets: none}
    -i -l --login: {kind: run}
    +e +x +u +v +f +m: {}

sudo:
  tags: privilege
  operands: assign...
  options: {text: -u --user -g --group -h --host -p --prompt -C -r -t -T -U -R, dir: -D --chdir}
doas pkexec run0: {tags: privilege, operands: command, options: {text: -u --user -C}}
su runuser sg: {tags: privilege, operands: text..., options: {shell: -c --command}}
sudoedit visudo gosu su-exec setpriv nsenter newgrp ksu capsh: {tags: privilege, operands: text...}
