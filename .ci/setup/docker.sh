# The tests start Docker daemons themselves, each with its own data root and socket. A rootless one
# needs an account, to which useradd gives subordinate ids.
id sluice-rootless &>/dev/null || useradd --user-group --no-create-home sluice-rootless
export PATH="$PATH:/usr/sbin"
