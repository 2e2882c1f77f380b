package native

import (
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/native/rawproc"
	"github.com/sluice/sluice/internal/sandbox/native/seccomp"
	"github.com/sluice/sluice/internal/sandbox/prelude"
)

const (
	sigsetSize = 8
	sigIgnore  = 1
)

// sigaction is the kernel's struct of that name.
type sigaction struct{ handler, flags, restorer, mask uint64 }

// keepOnly makes fds the child's descriptors from first on, and closes all others.
func keepOnly(p *rawproc.Process, first int, fds ...int) {
	for i, fd := range fds {
		p.Add("dup3", unix.SYS_DUP3, uintptr(fd), uintptr(first+i))
	}
	closeFrom(p, first+len(fds))
}

func closeFrom(p *rawproc.Process, first int) {
	p.Add("close_range", unix.SYS_CLOSE_RANGE, uintptr(first), math.MaxUint32)
}

// startInit starts the sandbox's first process. It mounts /proc, closes gate, and exits when
// timer fires, upon which the kernel kills all the rest. That holds even if the worker and
// the zygote are stopped. It keeps the zygote's rights, so the command cannot see or touch it.
func (c *cell) startInit(timer, gate int) error {
	p := &c.init
	keepOnly(p, 0, timer, gate)
	p.Add("ignore SIGCHLD", unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), p.Pointer(&sigaction{handler: sigIgnore}), 0, sigsetSize)
	p.Add("mount /proc", unix.SYS_MOUNT, p.String("proc"), p.String("/proc"), p.String("proc"), procFlags, p.String("hidepid=ptraceable"))
	closeFrom(p, 1)
	p.Add("wait for the timer", unix.SYS_READ, 0, p.Pointer(new(uint64)), 8)
	return p.Start(0, 0)
}

// shellFDs are the zygote's descriptors that the shell's process starts from.
type shellFDs struct {
	stdout, stderr, prelude, report, stdin int
	// gate reaches its end once /proc is mounted and the ids are mapped.
	gate int
}

// startShell starts the process that gives up every right and becomes bash.
func (c *cell) startShell(fds shellFDs) error {
	const (
		gateFD = prelude.StdinFD + 1 + iota
		rulesetFD
		firstTasksFD
	)
	p := &c.shell
	ruleset := fds.gate // any descriptor keeps the place
	if c.Landlock > 0 {
		var err error
		if ruleset, err = confine.Ruleset(c.Landlock, &c.Plan); err != nil {
			return err
		}
		defer unix.Close(ruleset)
	}
	keepOnly(p, 1, append([]int{fds.stdout, fds.stderr, fds.prelude, fds.report, fds.stdin, fds.gate, ruleset}, c.group.Tasks...)...)
	for i := range c.group.Tasks {
		p.Add("join cgroup", unix.SYS_WRITE, uintptr(firstTasksFD+i), p.String("0"), 1)
	}
	p.Add("wait for init", unix.SYS_READ, gateFD, p.Pointer(new(byte)), 1)
	p.Add("close", unix.SYS_CLOSE, gateFD)
	p.Add("close", unix.SYS_CLOSE, 0)
	p.Add("open /dev/null", unix.SYS_OPENAT, 0, p.String(os.DevNull), unix.O_RDONLY)
	p.Add("setsid", unix.SYS_SETSID)
	if c.Spec.Terminal {
		p.Add("take the terminal", unix.SYS_IOCTL, uintptr(unix.Stdout), unix.TIOCSCTTY)
	}
	p.Add("umask", unix.SYS_UMASK, uintptr(c.umask))
	p.Add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, p.Pointer(new(uint64)), 0, sigsetSize)

	uid, gid := uintptr(c.id.uid), uintptr(c.id.gid)
	p.Add("setresgid", unix.SYS_SETRESGID, gid, gid, gid)
	p.Add("setresuid", unix.SYS_SETRESUID, uid, uid, uid)
	// The capabilities that the process has in its user namespace end with exec, and with
	// no_new_privs no program can give any back.
	p.Add("no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	if err := c.addLimits(p); err != nil {
		return err
	}
	if c.Landlock > 0 {
		// The sandbox's /proc did not exist when the ruleset was made. It opens as gateFD.
		p.Add("open /proc", unix.SYS_OPENAT, 0, p.String("/proc"), unix.O_PATH)
		p.Add("landlock_add_rule", unix.SYS_LANDLOCK_ADD_RULE, rulesetFD, unix.LANDLOCK_RULE_PATH_BENEATH,
			p.Pointer(&unix.LandlockPathBeneathAttr{Allowed_access: unix.LANDLOCK_ACCESS_FS_WRITE_FILE, Parent_fd: gateFD}))
		p.Add("landlock_restrict_self", unix.SYS_LANDLOCK_RESTRICT_SELF, rulesetFD)
	}
	closeFrom(p, gateFD)
	c.addSeccomp(p, gateFD)
	p.Add("execute "+c.Bash, unix.SYS_EXECVE, p.String(c.Bash), p.Strings("bash", "-c", prelude.Placeholder()), p.Strings(c.Env...))

	flags := uint64(unix.CLONE_NEWUSER)
	if c.group.DirFD != 0 {
		flags |= unix.CLONE_INTO_CGROUP
	}
	if err := p.Start(flags, c.group.DirFD); err != nil {
		return fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	return nil
}

// addLimits sets the resource limits, and stands in for the cgroup controllers that are missing.
func (c *cell) addLimits(p *rawproc.Process) error {
	profile := c.Spec.Profile
	_, tasksHeld := cgroup.Find(c.Cgroups, cgroup.Pids)
	limits, err := confine.Rlimits(profile, !tasksHeld)
	if err != nil {
		return err
	}
	for resource, limit := range limits {
		p.Add("setrlimit", unix.SYS_PRLIMIT64, 0, uintptr(resource), p.Pointer(limit))
	}
	if _, ok := cgroup.Find(c.Cgroups, cgroup.CPU); ok {
		return nil
	}
	return confine.PinCPUs(profile)
}

// addSeccomp installs the filter. A listener opens as freeFD and goes to the zygote.
func (c *cell) addSeccomp(p *rawproc.Process, freeFD int) {
	opts := confine.Filter(c.Landlock, &c.Plan, c.listenerFlags != 0)
	var flags uintptr
	if opts.Notifies() {
		flags = c.listenerFlags
	}
	addFilter(p, c.filters[opts], flags)
	if !opts.Notifies() {
		return
	}
	rights := unix.UnixRights(freeFD)
	message := &unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: &rights[0]}
	message.SetControllen(len(rights))
	p.Add("send the seccomp listener", unix.SYS_SENDMSG, prelude.ReportFD, p.Pointer(message))
}

func addFilter(p *rawproc.Process, filter []unix.SockFilter, flags uintptr) {
	p.Add("seccomp", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, p.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
}

// probeListener returns the best flags with which a filter gets a listener here, or 0. A
// process can have only one, and some container managers have taken it.
func probeListener() uintptr {
	for _, flags := range seccomp.ListenerFlags {
		if probeSeccomp(flags) == nil {
			return flags
		}
	}
	return 0
}

func probeSeccomp(flags uintptr) error {
	var p rawproc.Process
	p.Add("no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	addFilter(&p, []unix.SockFilter{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}, flags)
	if err := p.Start(0, 0); err != nil {
		return err
	}
	p.Wait()
	return p.Err()
}
