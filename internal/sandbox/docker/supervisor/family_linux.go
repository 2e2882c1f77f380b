package supervisor

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/native/dirmove"
	"github.com/sluice/sluice/internal/sandbox/warm"
)

// family is the shell and all that it starts: every other process of the container.
type family struct {
	*Setup
	shell warm.Shell
	pid   int
	// proc is the open /proc, and terminal the master of the shell's terminal, if it has one.
	proc, terminal int
	group          *cgroup.Group
	// spent and inherited are the CPU time and memory that the kernel puts down to the shell,
	// although they were the supervisor's.
	spent     time.Duration
	inherited int64

	ended   chan warm.Ending
	empty   chan struct{}
	overTmp atomic.Bool
}

func startFamily(setup *Setup) (*family, error) {
	f := &family{Setup: setup, ended: make(chan warm.Ending, 1), empty: make(chan struct{})}
	proc, err := fdio.Open(unix.AT_FDCWD, "/proc", unix.O_RDONLY)
	// The daemon mounts by path, and a commit could have put a symlink there for a moment.
	for _, bind := range setup.Binds {
		err = cmp.Or(err, bind.Check())
	}
	if len(setup.Binds) > 0 && confine.LandlockVersion() == 0 {
		err = errors.New("a live workspace needs Landlock, which this container does not have")
	}
	for _, link := range setup.Links {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(link.Path), 0o755), os.Symlink(link.Target, link.Path))
	}
	if err != nil {
		return nil, err
	}
	f.proc = proc
	report, stderr, err := f.startShell()
	if err != nil {
		return nil, err
	}
	// From here on the command can neither trace the supervisor nor open its descriptors.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, os.NewSyscallError("prctl", err)
	}
	renames := dirmove.Listener{Proc: proc}
	if renames.FD, err = warm.AwaitReady(report, stderr, -1); err != nil {
		return nil, err
	}
	if renames.FD >= 0 {
		if err := renames.Attach(sandbox.WorkspaceDir, setup.Plan.ScratchDirs()); err != nil {
			return nil, err
		}
		go answerRenames(renames)
	}
	if memory, argument := warm.OpenPlaceholder(proc, f.pid); argument != 0 {
		f.shell.Memory, f.shell.Argument = os.NewFile(uintptr(memory), "memory"), argument
	}
	if f.group = new(cgroup.Group); f.Held[sandbox.LimitMemory] {
		f.group = cgroup.OfContainer()
	}
	f.shell.Proc, f.shell.PollMemory = os.NewFile(uintptr(proc), "/proc"), !f.Held[sandbox.LimitMemory]
	takeThreads()
	f.spent, f.inherited = cpuTime(f.pid), warm.OwnPeak(proc)
	go f.reap()
	return f, nil
}

// startShell starts this program once more, to confine itself and become bash.
func (f *family) startShell() (report, stderr int, err error) {
	var setup, prelude, stdin, stdout, errs [2]int
	for _, pipe := range []*[2]int{&setup, &prelude, &stdin, &stdout, &errs} {
		err = errors.Join(err, os.NewSyscallError("pipe", unix.Pipe2(pipe[:], unix.O_CLOEXEC)))
	}
	report, theirReport, pairErr := fdio.SocketPair()
	if err = errors.Join(err, pairErr); err != nil {
		return 0, 0, err
	}
	theirs := []int{setup[0], stdout[1], errs[1], prelude[0], theirReport, stdin[0]}
	defer fdio.CloseAll(theirs...)
	attr := &syscall.ProcAttr{Dir: "/", Env: []string{"GOMAXPROCS=1"}, Sys: &syscall.SysProcAttr{Setsid: true}}
	if f.Plan.Spec.Terminal {
		var slave int
		if f.terminal, slave, err = warm.OpenTerminal(); err != nil {
			return 0, 0, err
		}
		defer unix.Close(slave)
		if err := errors.Join(unix.Dup3(f.terminal, stdin[1], unix.O_CLOEXEC), unix.Dup3(f.terminal, stdout[0], unix.O_CLOEXEC)); err != nil {
			return 0, 0, os.NewSyscallError("dup3", err)
		}
		theirs = []int{setup[0], slave, slave, prelude[0], theirReport, slave}
		attr.Sys.Setctty, attr.Sys.Ctty = true, unix.Stdout
	}
	for _, fd := range theirs {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	if f.Rootless {
		attr.Sys.Cloneflags = unix.CLONE_NEWUSER
		attr.Sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: guest.ID(f.Plan.UID), Size: 1}}
		attr.Sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: guest.ID(f.Plan.GID), Size: 1}}
	}
	if f.pid, err = syscall.ForkExec(Program, []string{Program, modeEnter}, attr); err != nil {
		return 0, 0, os.NewSyscallError("start the shell", err)
	}
	f.shell = warm.Shell{
		Plan: &f.Plan, Path: f.Path, Report: os.NewFile(uintptr(report), "report"),
		Prelude: fdio.Pollable(prelude[1], "prelude"), Stdin: fdio.Pollable(stdin[1], "stdin"),
		Stdout: fdio.Pollable(stdout[0], "stdout"), Stderr: fdio.Pollable(errs[0], "stderr"),
	}
	pipe := fdio.Pollable(setup[1], "setup")
	defer pipe.Close()
	return report, errs[0], gob.NewEncoder(pipe).Encode(f.Setup)
}

// answerRenames has the command's own rights over files, since it has the same user.
func answerRenames(l dirmove.Listener) {
	events := []unix.PollFd{{Fd: int32(l.FD), Events: unix.POLLIN}}
	for fdio.Poll(events, -1) == nil && events[0].Revents&unix.POLLIN != 0 {
		l.Answer()
	}
}

// takeThreads has the runtime make [Threads] threads, which it keeps.
func takeThreads() {
	var locked sync.WaitGroup
	release := make(chan struct{})
	defer close(release)
	for range Threads {
		if threads, _ := os.ReadDir("/proc/self/task"); len(threads) >= Threads {
			return
		}
		locked.Add(1)
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			<-release
		}()
		locked.Wait()
	}
}

func cpuTime(pid int) time.Duration {
	const schedClock = 2 // as in clock_getcpuclockid(3)
	var now unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedClock), &now) // the time then counts as the command's
	return time.Duration(now.Nano())
}

// reap waits for every process: as the first, the supervisor inherits the orphans.
func (f *family) reap() {
	defer close(f.empty)
	for {
		var status unix.WaitStatus
		var used unix.Rusage
		if pid, err := unix.Wait4(-1, &status, unix.WALL, &used); err == unix.ECHILD {
			return
		} else if pid == f.pid {
			f.ended <- warm.NewEnding(status, &used, f.inherited)
		}
	}
}

func (f *family) run(ctx context.Context, r *Run, stdout, stderr io.Writer, stdin io.Reader) (sandbox.Exit, error) {
	if !r.HasStdin {
		stdin = nil
	}
	if f.Plan.Spec.Profile.Tmp > 0 && f.Plan.Spec.Home == "" {
		go f.pollScratch()
	}
	return f.shell.Run(ctx, sandbox.Command{
		Script: r.Script, Dir: r.Dir, Env: r.Env, Stdin: stdin, Timeout: r.Timeout, Stdout: stdout, Stderr: stderr,
	}, f)
}

// pollScratch holds the limit on the scratch folders together. Each tmpfs holds it only for itself,
// which will do where the Home takes the place of all but one.
func (f *family) pollScratch() {
	over := f.Plan.Spec.Profile
	over.Tmp++
	for tick := time.Tick(warm.PollInterval); !warm.ScratchFull(over, f.Scratch...); {
		select {
		case <-f.empty:
			return
		case <-tick:
		}
	}
	f.overTmp.Store(true)
	f.Kill()
}

func (f *family) SetTimer(timeout time.Duration) error {
	time.AfterFunc(timeout, f.Kill)
	return nil
}

// Kill reaches no further than the container, since [Init] made sure of being its first process.
func (f *family) Kill() { _ = unix.Kill(-1, unix.SIGKILL) }

func (f *family) Ending() (warm.Ending, error) {
	end := <-f.ended
	end.Usage.CPU = max(end.Usage.CPU-f.spent, 0)
	end.OverMemory, end.OverTasks = f.group.Exceeded()
	end.OverTmp = f.overTmp.Load() || warm.ScratchFull(f.Plan.Spec.Profile, f.Scratch...)
	return end, nil
}

func (f *family) AwaitEmpty() error {
	<-f.empty
	return nil
}
