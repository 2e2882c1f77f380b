package host

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// attributeFilter refuses the calls that change a file's mode, owner, times or attributes, which
// Landlock does not guard. It is nil on an architecture that it does not know.
func attributeFilter() []unix.SockFilter {
	calls := []uint32{
		unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT, unix.SYS_FILE_SETATTR,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT, unix.SYS_IO_URING_SETUP,
	}
	var arch uint32
	switch runtime.GOARCH {
	case "amd64":
		const chmod, chown, lchown, utime, utimes, futimesat = 90, 92, 94, 132, 235, 261
		arch, calls = unix.AUDIT_ARCH_X86_64, append(calls, chmod, chown, lchown, utime, utimes, futimesat)
	case "arm64":
		arch = unix.AUDIT_ARCH_AARCH64
	default:
		return nil
	}
	const (
		offsetNumber, offsetArch = 0, 4
		firstX32Call             = 0x40000000
		load, jumpIfEqual        = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ
	)
	refuse := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	filter := []unix.SockFilter{
		{Code: load, K: offsetArch}, {Code: jumpIfEqual, K: arch, Jt: 1}, {Code: unix.BPF_RET, K: unix.SECCOMP_RET_KILL_PROCESS},
		{Code: load, K: offsetNumber}, {Code: unix.BPF_JMP | unix.BPF_JGE, K: firstX32Call, Jf: 1}, refuse,
	}
	for _, call := range calls {
		filter = append(filter, unix.SockFilter{Code: jumpIfEqual, K: call, Jf: 1}, refuse)
	}
	return append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
}
