package host

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/native/rawproc"
)

// outputGrace is how long a process that has left the program's group may hold its output open.
const outputGrace = 250 * time.Millisecond

// Command is a program and its setting.
type Command struct {
	// Binary comes from [Machine.Find].
	Binary Binary
	Argv   []string
	Grant  Grant
	// Stdout and Stderr may be written at the same time, and never after Run returns. If they are
	// the same, the program gets one pipe for both.
	Stdout, Stderr io.Writer
}

// Run returns the exit code, or 128+n after signal n. When ctx or the program ends, its whole
// process group is killed. The program starts in /, with no input and a fixed environment.
func (m *Machine) Run(ctx context.Context, cmd Command) (int, error) {
	var readers, writers []*os.File
	closeAll := func(files *[]*os.File) {
		for _, file := range *files {
			file.Close()
		}
	}
	defer closeAll(&readers)
	defer closeAll(&writers)
	sinks := []io.Writer{cmd.Stdout}
	if cmd.Stderr != cmd.Stdout {
		sinks = append(sinks, cmd.Stderr)
	}
	for range sinks {
		reader, writer, err := os.Pipe()
		if err != nil {
			return 0, err
		}
		readers, writers = append(readers, reader), append(writers, writer)
	}
	// The program is killed when the thread that started it ends, as it does with the worker.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	process, err := m.start(cmd, writers[0], writers[len(writers)-1])
	if err != nil {
		return 0, err
	}
	closeAll(&writers)
	var copying sync.WaitGroup
	for i, reader := range readers {
		copying.Go(func() { drain(reader, sinks[i]) })
	}
	status := await(ctx, process)
	for _, reader := range readers {
		_ = reader.SetReadDeadline(time.Now().Add(outputGrace)) // a pipe always takes one
	}
	copying.Wait()
	if status.Signaled() {
		return 128 + int(status.Signal()), process.Err()
	}
	return status.ExitStatus(), process.Err()
}

// drain copies a pipe to its end or deadline. What a slow writer has left in it by then is not lost.
func drain(pipe *os.File, to io.Writer) {
	if _, err := io.Copy(to, pipe); errors.Is(err, os.ErrDeadlineExceeded) {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				rest := make([]byte, 1<<20) // the most that a pipe holds
				if n, _ := unix.Read(int(fd), rest); n > 0 {
					_, _ = to.Write(rest[:n])
				}
			})
		}
	}
}

// await reaps the process only after the last kill, so that its id cannot have passed to another.
func await(ctx context.Context, process *rawproc.Process) unix.WaitStatus {
	kill := func() {
		process.Kill()
		_ = unix.Kill(-process.PID, unix.SIGKILL) // fails if the group is empty
	}
	killed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		kill()
		close(killed)
	})
	for errors.Is(unix.Waitid(unix.P_PID, process.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT|unix.WALL, nil), unix.EINTR) {
	}
	if !stop() {
		<-killed
	}
	kill()
	return process.Wait()
}

func (m *Machine) start(cmd Command, stdout, stderr *os.File) (*rawproc.Process, error) {
	p, who := new(rawproc.Process), m.accountFor(cmd.Grant.Privileged)
	p.Add("setsid", unix.SYS_SETSID)
	p.Add("close", unix.SYS_CLOSE, 0)
	p.Add("open /dev/null", unix.SYS_OPENAT, 0, p.String(os.DevNull), unix.O_RDONLY)
	p.Add("dup3", unix.SYS_DUP3, stdout.Fd(), 1)
	p.Add("dup3", unix.SYS_DUP3, stderr.Fd(), 2)
	p.Add("chdir", unix.SYS_CHDIR, p.String("/"))
	p.Add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, p.Pointer(new(uint64)), 0, 8)
	home := who.home
	if !cmd.Grant.Privileged {
		ruleset, err := m.ruleset(cmd.Grant.Writes)
		if err != nil {
			return nil, err
		}
		defer ruleset.Close()
		m.confine(p, ruleset, cmd.Grant.Writes == nil)
		home = "/nonexistent"
	}
	// After the change of user, which clears it.
	p.Add("die with the worker", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	p.Add("close_range", unix.SYS_CLOSE_RANGE, 3, math.MaxUint32)
	p.Add("execute "+cmd.Binary.Path, unix.SYS_EXECVE, p.String(cmd.Binary.Path), p.Strings(cmd.Argv...), p.Strings(
		"PATH="+strings.Join(m.options.Path, ":"), "HOME="+home, "USER="+who.name, "LOGNAME="+who.name,
		"LANG=C.UTF-8", "TERM=dumb", "PAGER=cat", "SYSTEMD_PAGER=cat"))
	return p, p.Start(0, 0)
}

func (m *Machine) confine(p *rawproc.Process, ruleset *os.File, readOnly bool) {
	if who := m.confined; who.uid != m.self.uid {
		uid, gid := uintptr(who.uid), uintptr(who.gid)
		p.Add("setgroups", unix.SYS_SETGROUPS, uintptr(len(who.groups)), p.Pointer(&who.groups[0]))
		p.Add("setresgid", unix.SYS_SETRESGID, gid, gid, gid)
		p.Add("setresuid", unix.SYS_SETRESUID, uid, uid, uid)
	}
	p.Add("drop ambient capabilities", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL)
	p.Add("no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	p.Add("landlock_restrict_self", unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset.Fd())
	if filter := attributeFilter(); readOnly && filter != nil {
		p.Add("seccomp", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, p.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	}
}
