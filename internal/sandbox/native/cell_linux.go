package native

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/native/dirmove"
	"github.com/sluice/sluice/internal/sandbox/native/rawproc"
)

// cell is the zygote's side of one sandbox. It lives on one thread, inside the sandbox's
// namespaces.
type cell struct {
	*zygote
	request
	id identity
	// worker is this sandbox's socket.
	worker int
	// network is the open network namespace, once the thread is in it.
	network     int
	group       *cgroup.Group
	init, shell rawproc.Process
	renames     dirmove.Listener
	// inherited is the zygote's peak memory, which the kernel also puts down to the shell.
	inherited int64
}

// host builds a sandbox, serves it until the worker lets go, and destroys it.
func (z *zygote) host(req request, worker int) {
	c := &cell{zygote: z, request: req, id: z.identity(req), worker: worker, renames: dirmove.Listener{FD: -1, Proc: z.proc}}
	defer c.destroy()
	if err := c.build(); err != nil {
		_ = send(worker, failure(err)) // the worker may have given up
		return
	}
	c.inherited = kibField(readSmall(z.proc, "self/status"), "VmHWM:")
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
	closeAll(s.fds...)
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
	child.stdin, fds[fdStdin] = c.pipe(&theirs, &ours)
	fds[fdStdout], child.stdout = c.pipe(&ours, &theirs)
	fds[fdStderr], child.stderr = c.pipe(&ours, &theirs)
	var gate int
	child.gate, gate = c.pipe(&theirs, &theirs)
	a, b, err := socketPair()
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
	if err := c.mapIDs(c.shell.PID, fmt.Sprintln(c.id.uid, c.id.outerUID, 1), fmt.Sprintln(c.id.gid, c.id.outerGID, 1)); err != nil {
		return cmp.Or(c.init.Err(), c.shell.Err(), err)
	}
	theirs.close()
	// The shell can get ready although init has failed, just before the kernel kills it.
	if err := c.awaitShell(fds[fdReport]); err != nil || c.init.Err() != nil {
		return cmp.Or(c.init.Err(), c.shell.Err(), fmt.Errorf("bash did not start: %w%s", err, complaint(fds[fdStderr])))
	}

	fds[fdInit] = int(c.init.FD)
	if fds[fdProc] = ours.keep(open(unix.AT_FDCWD, "/proc", unix.O_PATH)); ours.err != nil {
		return ours.err
	}
	answer, count := reply{Argument: c.placeholderAddress()}, fdCount
	if fds[fdMemory] = ours.keep(open(c.proc, strconv.Itoa(c.shell.PID)+"/mem", unix.O_WRONLY)); ours.err != nil || answer.Argument == 0 {
		answer.Argument, count = 0, fdMemory
	}
	if err := c.prepareRenames(); err != nil {
		return err
	}
	return send(c.worker, answer, fds[:count]...)
}

// awaitShell takes the rename listener, if one comes, and then the shell's word that it is ready.
func (c *cell) awaitShell(report int) error {
	for {
		events := []unix.PollFd{{Fd: int32(report), Events: unix.POLLIN}, {Fd: int32(c.worker), Events: unix.POLLIN}}
		if err := poll(events, -1); err != nil {
			return err
		}
		_, fds, err := receiveBytes(report, make([]byte, 1))
		if err != nil || len(fds) == 0 {
			return err
		}
		c.renames.FD = fds[0]
	}
}

// complaint returns what a shell that failed has written to its standard error.
func complaint(stderr int) string {
	if pending(stderr)&unix.POLLIN == 0 {
		return ""
	}
	buf := make([]byte, 1024)
	n, _ := unix.Read(stderr, buf)
	return ": " + string(bytes.TrimSpace(buf[:max(n, 0)]))
}

// placeholderAddress returns where the shell's third argument is, or 0.
func (c *cell) placeholderAddress() int64 {
	// arg_start is field 48 of stat; the name, which ends in a bracket, is field 2.
	const argStart = 48 - 3
	_, rest, _ := bytes.CutLast(readSmall(c.proc, strconv.Itoa(c.shell.PID)+"/stat"), []byte(")"))
	fields := bytes.Fields(rest)
	if len(fields) <= argStart {
		return 0
	}
	address, _ := strconv.ParseInt(string(fields[argStart]), 10, 64)
	if address == 0 {
		return 0
	}
	return address + int64(len("bash\x00-c\x00"))
}

// readSmall returns the start of a file under /proc, or nothing if its process is gone.
func readSmall(dir int, path string) []byte {
	fd, err := open(dir, path, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	buf := make([]byte, 2048)
	n, _ := unix.Read(fd, buf)
	return buf[:max(n, 0)]
}

func (c *cell) prepareRenames() error {
	if c.renames.FD < 0 {
		return nil
	}
	var st unix.Stat_t
	if err := unix.Stat(sandbox.WorkspaceDir, &st); err != nil {
		return pathError("stat", sandbox.WorkspaceDir, err)
	}
	c.renames.Device = st.Dev
	c.renames.Tune()
	return c.id.assume()
}

// watch reports the sandbox's events until the worker shuts its socket down.
func (c *cell) watch() {
	const worker, shell, first, renames = 0, 1, 2, 3
	events := []unix.PollFd{worker: {Fd: int32(c.worker)}, shell: {Fd: c.shell.FD}, first: {Fd: c.init.FD}, renames: {Fd: int32(c.renames.FD)}}
	for i := range events {
		events[i].Events = unix.POLLIN
	}
	for poll(events, -1) == nil {
		var err error
		switch {
		case events[worker].Revents != 0:
			err = c.openPortal()
		case events[shell].Revents != 0:
			events[shell].Fd = -1
			end := c.ending(c.shell.Wait())
			err = sendBytes(c.worker, end[:])
		case events[first].Revents != 0:
			// Init ends last, once every other process is reaped.
			events[first].Fd = -1
			err = sendBytes(c.worker, []byte{0})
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

func (c *cell) ending(status unix.WaitStatus) ending {
	end := ending{byte(status.ExitStatus())}
	if status.Signaled() {
		end[0] = 128 + byte(status.Signal())
	}
	used := &c.shell.Usage
	usage := sandbox.Usage{CPU: time.Duration(used.Utime.Nano() + used.Stime.Nano())}
	// The kernel's counts of resident pages are rough.
	if peak := int64(used.Maxrss) << 10; peak > c.inherited+c.inherited/8 { //nolint:unconvert // 32 bits on some machines
		usage.PeakMemory = peak
	}
	end.setUsage(usage)
	memory, tasks := c.group.Exceeded()
	var tmp unix.Statfs_t
	for flag, set := range map[byte]bool{
		endedByKill: status.Signal() == unix.SIGKILL,
		// The listener hangs up when no process has its filter any more.
		endedAlone:      c.renames.FD >= 0 && pending(c.renames.FD)&unix.POLLHUP != 0,
		endedOverMemory: memory,
		endedOverTasks:  tasks,
		endedOverTmp:    c.Spec.Profile.Tmp > 0 && unix.Statfs(sandbox.TmpDir, &tmp) == nil && slices.Contains([]uint64{tmp.Bavail, tmp.Ffree}, 0),
	} {
		if set {
			end[1] |= flag
		}
	}
	return end
}

func (c *cell) destroy() {
	c.init.Kill()
	c.shell.Wait()
	c.init.Wait()
	if c.renames.FD >= 0 {
		unix.Close(c.renames.FD)
		_ = resume() // only the steps below need it, and each may fail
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
