// Package seccomp builds the system call filter of a sandbox.
//
// The filter is a binary search over call numbers. The kernel runs it for every number while
// installing it, so its depth is paid for in each sandbox.
package seccomp

import (
	"maps"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Options selects a variant of the filter.
type Options struct {
	// NotifyRenames sends the rename calls to a listener.
	NotifyRenames bool
	// NotifyFolders sends it the calls that can make or remove a folder.
	NotifyFolders bool
	// NoUnixSockets leaves only connected pairs, which cannot be aimed at a path.
	NoUnixSockets bool
}

// Notifies reports whether the filter needs a listener.
func (o Options) Notifies() bool { return o.NotifyRenames || o.NotifyFolders }

// ListenerFlags are those with which a filter can get a listener, best first.
var ListenerFlags = []uintptr{
	unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
}

// lastKnownCall is the newest call that was reviewed. Later ones get ENOSYS.
const lastKnownCall = unix.SYS_FILE_SETATTR

// Offsets in struct seccomp_data. An argument's is that of its low half.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArg0   = 16
	offsetArg1   = 24
	offsetArg2   = 32
)

// code is a fragment of the filter that returns on every path.
type code []bpf.Instruction

func verdict(action uint32) code { return code{bpf.RetConstant{Val: action}} }
func fail(errno unix.Errno) code { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

func load(offset uint32, then code) code {
	return append(code{bpf.LoadAbsolute{Off: offset, Size: 4}}, then...)
}

func branch(test bpf.JumpTest, value uint32, then, otherwise code) code {
	if len(then) > 255 {
		panic("seccomp: jump too long")
	}
	return slices.Concat(code{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(then))}}, then, otherwise)
}

func oneOf(values []uint32, then, otherwise code) code {
	for _, value := range values {
		otherwise = branch(bpf.JumpEqual, value, then, otherwise)
	}
	return otherwise
}

// Filter returns the program to install.
func Filter(opts Options) ([]unix.SockFilter, error) {
	special := rules(opts)
	// Each key starts a run of numbers that are treated alike.
	runs := map[uint32]code{}
	var previous code
	for number := range uint32(lastKnownCall + 1) {
		rule, ok := special[number]
		if !ok {
			rule = verdict(unix.SECCOMP_RET_ALLOW)
		}
		if !slices.Equal(rule, previous) {
			runs[number], previous = rule, rule
		}
	}
	runs[lastKnownCall+1] = fail(unix.ENOSYS)

	program := load(offsetArch, branch(bpf.JumpNotEqual, auditArch, verdict(unix.SECCOMP_RET_KILL_PROCESS),
		load(offsetNumber, search(slices.Sorted(maps.Keys(runs)), runs))))
	raw, err := bpf.Assemble(program)
	filter := make([]unix.SockFilter, len(raw))
	for i, in := range raw {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	return filter, err
}

func search(starts []uint32, runs map[uint32]code) code {
	if len(starts) == 1 {
		return runs[starts[0]]
	}
	half := len(starts) / 2
	return branch(bpf.JumpLessThan, starts[half], search(starts[:half], runs), search(starts[half:], runs))
}

func rules(opts Options) map[uint32]code {
	allow, deny, noFamily := verdict(unix.SECCOMP_RET_ALLOW), fail(unix.EPERM), fail(unix.EAFNOSUPPORT)
	const namespaces = unix.CLONE_NEWCGROUP | unix.CLONE_NEWIPC | unix.CLONE_NEWNET | unix.CLONE_NEWNS |
		unix.CLONE_NEWPID | unix.CLONE_NEWUSER | unix.CLONE_NEWUTS
	families, pairs := []uint32{unix.AF_INET, unix.AF_INET6, unix.AF_UNIX}, allow
	if opts.NoUnixSockets {
		families = families[:2]
		pairs = load(offsetArg1, append(code{bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: 0xf}},
			oneOf([]uint32{unix.SOCK_STREAM, unix.SOCK_SEQPACKET}, allow, deny)...))
	}
	netlink := load(offsetArg2, oneOf([]uint32{unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG}, allow, fail(unix.EPROTONOSUPPORT)))

	rules := map[uint32]code{
		unix.SYS_CLONE:      load(offsetArg0, branch(bpf.JumpBitsSet, namespaces, deny, allow)),
		unix.SYS_UNSHARE:    load(offsetArg0, branch(bpf.JumpBitsSet, namespaces|unix.CLONE_NEWTIME, deny, allow)),
		unix.SYS_IOCTL:      load(offsetArg1, oneOf([]uint32{unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD}, deny, allow)),
		unix.SYS_SOCKET:     load(offsetArg0, oneOf(families, allow, branch(bpf.JumpEqual, unix.AF_NETLINK, netlink, noFamily))),
		unix.SYS_SOCKETPAIR: load(offsetArg0, branch(bpf.JumpEqual, unix.AF_UNIX, pairs, noFamily)),
	}
	set := func(rule code, numbers ...uint32) {
		for _, number := range numbers {
			rules[number] = rule
		}
	}
	// Programs fall back from these when they seem absent. A filter cannot see clone3's flags.
	set(fail(unix.ENOSYS), unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
		unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL)
	set(deny, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT,
		unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
		unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_OPEN_BY_HANDLE_AT,
		unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT, unix.SYS_SYSLOG,
		unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_REBOOT,
		unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD)
	set(deny, archDenied()...)
	if opts.NotifyRenames {
		set(verdict(unix.SECCOMP_RET_USER_NOTIF), renameCalls()...)
	}
	if opts.NotifyFolders {
		set(verdict(unix.SECCOMP_RET_USER_NOTIF), folderCalls()...)
	}
	return rules
}
