package native

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/native/seccomp"
	"github.com/sluice/sluice/internal/sandbox/view"
)

const (
	zygoteName = "sluice-zygote"
	// zygoteSocket is the descriptor on which the zygote finds the worker.
	zygoteSocket = 3
	// lowFDs are kept taken in the zygote, so that a child can copy any descriptor to one of
	// them without overwriting another that it needs.
	lowFDs = 16
)

// Init must be called first in main, and in TestMain. In the zygote it never returns.
func Init() {
	if len(os.Args) != 1 || os.Args[0] != zygoteName || os.Getpid() != 1 {
		return
	}
	if err := serve(fdio.Pollable(zygoteSocket, "worker")); !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, zygoteName+":", err)
		unix.Exit(1)
	}
	// The kernel now kills every sandbox.
	unix.Exit(0)
}

// zygote is the state that sandboxes share.
type zygote struct {
	config
	// proc is an open procfs of the zygote's PID namespace, and mounts its mount namespace.
	proc, mounts int
	// swapIDs is the user namespace for id-mapped mounts, if the worker is root.
	swapIDs int
	umask   int
	// listenerFlags are 0 where renames cannot be intercepted.
	listenerFlags uintptr
	filters       map[seccomp.Options][]unix.SockFilter
	cgroups       cgroup.Pool
	templates     templates
	// spareNetworks holds open network namespaces that nothing is in.
	spareNetworks chan int
	loopbacks     loopbacks
}

func serve(worker *os.File) error {
	z := &zygote{spareNetworks: make(chan int, maxSpareNetworks), loopbacks: loopbacks{byKey: map[string]*sharedNetwork{}}}
	if _, err := receive(worker, &z.config); err != nil {
		return err
	}
	if err := z.setUp(); err != nil {
		return errors.Join(send(zygoteSocket, failure(fmt.Errorf("%w: %w", errNoNamespaces, err))), io.EOF)
	}
	if err := send(zygoteSocket, reply{}); err != nil {
		return err
	}
	for {
		var req view.Plan
		fds, err := receive(worker, &req)
		if errors.Is(err, unix.EMFILE) {
			continue // the worker sees its socket close
		} else if err != nil {
			return err
		}
		onOwnThread(func() { z.host(req, fds[0]) })
	}
}

func (z *zygote) setUp() (err error) {
	// A handled signal is back at its default in a child; an ignored one would stay ignored.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT)
	// Go's handler for SIGCHLD would wake a thread for nothing at each exit.
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), uintptr(unsafe.Pointer(&sigaction{})), 0, sigsetSize, 0, 0)
	z.umask = unix.Umask(0o022)
	z.cgroups.Hierarchies = z.Cgroups

	for fd := 0; fd < lowFDs; {
		if fd, err = unix.Dup(0); err != nil {
			return os.NewSyscallError("dup", err)
		}
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	if err := mount("proc", "/proc", "proc", procFlags, ""); err != nil {
		return err
	}
	if z.proc, err = fdio.Open(unix.AT_FDCWD, "/proc", unix.O_PATH); err != nil {
		return err
	}
	if z.mounts, err = fdio.Open(z.proc, "self/ns/mnt", unix.O_RDONLY); err != nil {
		return err
	}
	if z.IDs > 0 {
		if z.swapIDs, err = idmap.Swap(z.proc, z.IDs, z.standIn(), z.standIn()); err != nil {
			return err
		}
	}
	z.listenerFlags = probeListener()
	z.filters = map[seccomp.Options][]unix.SockFilter{}
	for _, opts := range []seccomp.Options{{}, {NotifyRenames: true}, {NoUnixSockets: true}, {NotifyFolders: true}, {NotifyFolders: true, NoUnixSockets: true}} {
		if z.filters[opts], err = seccomp.Filter(opts); err != nil {
			return err
		}
	}
	return nil
}

// onOwnThread runs work on a thread that ends with it, so that work may change the thread's
// namespaces and credentials.
func onOwnThread(work func()) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end. Keep it out of the way.
			onOwnThread(work)
			select {}
		}
		work()
	}()
}
