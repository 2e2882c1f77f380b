package native

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/mirror"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/native/dirmove"
	"github.com/sluice/sluice/internal/sandbox/native/rawproc"
	"github.com/sluice/sluice/internal/sandbox/view"
	"github.com/sluice/sluice/internal/sandbox/warm"
)

// cell is the zygote's side of one sandbox. It lives on one thread, inside the sandbox's
// namespaces.
type cell struct {
	*zygote
	view.Plan
	id identity
	// worker is this sandbox's socket.
	worker int
	// network is the open network namespace, once the thread is in it.
	network int
	// terminal is the master of the shell's terminal, if it has one.
	terminal    int
	binds       []mirror.Bind
	group       *cgroup.Group
	init, shell rawproc.Process
	renames     dirmove.Listener
	// inherited is the zygote's peak memory, which the kernel also puts down to the shell.
	inherited int64
}

// host builds a sandbox, serves it until the worker lets go, and destroys it.
func (z *zygote) host(req view.Plan, worker int) {
	c := &cell{zygote: z, Plan: req, id: z.identity(req), worker: worker, renames: dirmove.Listener{FD: -1, Proc: z.proc}}
	defer c.destroy()
	if err := c.build(); err != nil {
		_ = send(worker, failure(err)) // the worker may have given up
		return
	}
	c.inherited = warm.OwnPeak(z.proc)
	c.watch()
}

// fdSet closes descriptors together. It remembers the first error in opening them.
type fdSet struct {
	fds []int
	err error
}

func (s *fdSet) keep(fd int, err error) int {
	if s.err = cmp.Or(s.err, err); err == nil {
		s.fds = append(s.fds, fd)
	}
	return fd
}

func (s *fdSet) close() {
	fdio.CloseAll(s.fds...)
	s.fds = nil
}

// pipe makes a pipe that the command owns, so that it can open /dev/stdout and the like.
func (c *cell) pipe(readers, writers *fdSet) (r, w int) {
	var ends [2]int
	err := os.NewSyscallError("pipe", unix.Pipe2(ends[:], unix.O_CLOEXEC))
	r, w = readers.keep(ends[0], err), writers.keep(ends[1], err)
	if err == nil {
		readers.err = cmp.Or(readers.err, os.NewSyscallError("chown", unix.Fchown(r, c.id.outerUID, c.id.outerGID)))
	}
	return r, w
}

// build starts the shell, waits until it is ready, and hands it to the worker.
func (c *cell) build() (err error) {
	profile := c.Spec.Profile
	if c.group, err = c.cgroups.Get(cgroup.Limits{Memory: profile.Memory, CPU: profile.CPU, Tasks: profile.Tasks}); err != nil {
		return err
	}
	if err := c.enter(); err != nil {
		return err
	}

	var ours, theirs fdSet
	defer ours.close()
	defer theirs.close()
	var fds [fdCount]int
	var child shellFDs
	child.prelude, fds[fdPrelude] = c.pipe(&theirs, &ours)
	fds[fdStderr], child.stderr = c.pipe(&ours, &theirs)
	if c.Spec.Terminal {
		var slave int
		if c.terminal, slave, err = warm.OpenTerminal(); err != nil {
			return err
		}
		theirs.keep(slave, nil)
		if err := unix.Fchown(slave, c.id.outerUID, c.id.outerGID); err != nil {
			return os.NewSyscallError("chown", err)
		}
		fds[fdStdin], fds[fdStdout] = c.terminal, c.terminal
		child.stdin, child.stdout, child.stderr = slave, slave, slave
	} else {
		child.stdin, fds[fdStdin] = c.pipe(&theirs, &ours)
		fds[fdStdout], child.stdout = c.pipe(&ours, &theirs)
	}
	var gate int
	child.gate, gate = c.pipe(&theirs, &theirs)
	a, b, err := fdio.SocketPair()
	fds[fdReport], child.report = ours.keep(a, err), theirs.keep(b, err)
	fds[fdTimer] = ours.keep(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC))
	if err := cmp.Or(ours.err, theirs.err); err != nil {
		return err
	}

	if err := c.startInit(fds[fdTimer], gate); err != nil {
		return fmt.Errorf("start init: %w", err)
	}
	if err := c.startShell(child); err != nil {
		return cmp.Or(c.init.Err(), err)
	}
	if err := idmap.Write(c.proc, c.shell.PID, fmt.Sprintln(c.id.uid, c.id.outerUID, 1), fmt.Sprintln(c.id.gid, c.id.outerGID, 1)); err != nil {
		return cmp.Or(c.init.Err(), c.shell.Err(), err)
	}
	theirs.close()
	// The shell can get ready although init has failed, just before the kernel kills it.
	if c.renames.FD, err = warm.AwaitReady(fds[fdReport], fds[fdStderr], c.worker); err != nil || c.init.Err() != nil {
		return cmp.Or(c.init.Err(), c.shell.Err(), err)
	}

	fds[fdInit] = int(c.init.FD)
	if fds[fdProc] = ours.keep(fdio.Open(unix.AT_FDCWD, "/proc", unix.O_PATH)); ours.err != nil {
		return ours.err
	}
	var answer reply
	count := fdMemory
	if fds[fdMemory], answer.Argument = warm.OpenPlaceholder(c.proc, c.shell.PID); answer.Argument != 0 {
		ours.keep(fds[fdMemory], nil)
		count = fdCount
	}
	if err := c.prepareRenames(); err != nil {
		return err
	}
	return send(c.worker, answer, fds[:count]...)
}

func (c *cell) prepareRenames() error {
	if c.renames.FD < 0 {
		return nil
	}
	if err := c.renames.Attach(sandbox.WorkspaceDir, c.ScratchDirs()); err != nil {
		return err
	}
	return c.id.assume()
}

// watch reports the sandbox's events until the worker shuts its socket down.
func (c *cell) watch() {
	const worker, shell, first, renames = 0, 1, 2, 3
	events := []unix.PollFd{worker: {Fd: int32(c.worker)}, shell: {Fd: c.shell.FD}, first: {Fd: c.init.FD}, renames: {Fd: int32(c.renames.FD)}}
	for i := range events {
		events[i].Events = unix.POLLIN
	}
	for fdio.Poll(events, -1) == nil {
		var err error
		switch {
		case events[worker].Revents != 0:
			err = c.answer()
		case events[shell].Revents != 0:
			events[shell].Fd = -1
			err = c.sendEnding()
		case events[first].Revents != 0:
			// Init ends last, once every other process is reaped.
			events[first].Fd = -1
			err = fdio.Send(c.worker, []byte{0})
		case events[renames].Revents&unix.POLLIN != 0:
			c.renames.Answer()
		default:
			events[renames].Fd = -1
		}
		if err != nil {
			return
		}
	}
}

func (c *cell) sendEnding() error {
	status := c.shell.Wait()
	end := warm.NewEnding(status, &c.shell.Usage, c.inherited)
	end.OverMemory, end.OverTasks = c.group.Exceeded()
	end.OverTmp = warm.ScratchFull(c.Spec.Profile, view.ShmDir)
	// The listener hangs up when no process has its filter any more.
	end.Alone = c.group.Empty() || c.renames.FD >= 0 && fdio.Pending(c.renames.FD)&unix.POLLHUP != 0
	message, err := binary.Append(nil, binary.NativeEndian, end)
	if err != nil {
		return err
	}
	return fdio.Send(c.worker, message)
}

func (c *cell) destroy() {
	c.init.Kill()
	c.shell.Wait()
	c.init.Wait()
	if c.renames.FD >= 0 {
		unix.Close(c.renames.FD)
		_ = resume() // only the steps below need it, and each may fail
	}
	if c.terminal > 0 {
		unix.Close(c.terminal)
	}
	c.leaveNetwork()
	// Leaving as the last user unmounts everything, and frees what the tmpfs has charged to
	// the cgroup. If this fails, the end of the thread does the same a moment later.
	_ = unix.Setns(c.mounts, unix.CLONE_NEWNS)
	if c.group != nil {
		c.cgroups.Put(c.group)
	}
	unix.Close(c.worker)
}
