package supervisor

import (
	"encoding/gob"
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/native/seccomp"
	"github.com/sluice/sluice/internal/sandbox/prelude"
)

// enter adds the native sandbox's restrictions to the container's, and becomes bash.
func enter() error {
	runtime.LockOSThread()
	var setup Setup
	if err := gob.NewDecoder(os.Stdin).Decode(&setup); err != nil {
		return err
	}
	plan, landlock := &setup.Plan, confine.LandlockVersion()
	null, err := fdio.Open(unix.AT_FDCWD, os.DevNull, unix.O_RDONLY)
	if err == nil {
		err = errors.Join(unix.Dup3(null, unix.Stdin, 0), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	}
	if err != nil {
		return err
	}
	unix.Umask(setup.Umask)
	// Where the kernel allows, it ends the command and not the supervisor when memory runs out.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	if !setup.Held[sandbox.LimitCPU] {
		if err := confine.PinCPUs(plan.Spec.Profile); err != nil {
			return err
		}
	}
	if landlock > 0 {
		ruleset, err := confine.Ruleset(landlock, plan, "/proc")
		if err != nil {
			return err
		}
		if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
			return os.NewSyscallError("landlock_restrict_self", errno)
		}
	}
	// Without a listener, which gVisor does not offer, folders from before the job cannot be renamed.
	if opts := confine.Filter(landlock, plan, true); !opts.Notifies() || filterWithListener(opts) != nil {
		if _, err := filter(confine.Filter(landlock, plan, false), 0); err != nil {
			return err
		}
	}
	limits, err := confine.Rlimits(plan.Spec.Profile, setup.Rootless && !setup.Held[sandbox.LimitTasks])
	for resource, limit := range limits {
		err = errors.Join(err, os.NewSyscallError("setrlimit", unix.Setrlimit(resource, limit)))
	}
	if err != nil {
		return err
	}
	return fdio.PathError("execute", plan.Bash, unix.Exec(plan.Bash, []string{"bash", "-c", prelude.Placeholder()}, plan.Env))
}

func filterWithListener(opts seccomp.Options) (err error) {
	for _, flags := range seccomp.ListenerFlags {
		var listener int
		if listener, err = filter(opts, flags); err == nil {
			return fdio.Send(prelude.ReportFD, []byte{0}, listener)
		}
	}
	return err
}

func filter(opts seccomp.Options, flags uintptr) (listener int, err error) {
	code, err := seccomp.Filter(opts)
	if err != nil {
		return 0, err
	}
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, os.NewSyscallError("seccomp", errno)
	}
	return int(fd), nil
}
