package native

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/portal"
	"github.com/sluice/sluice/internal/sandbox/view"
	"github.com/sluice/sluice/internal/sandbox/warm"
)

var errZygoteGone = errors.New("the sandbox zygote ended")

// box is the worker's side of one sandbox.
type box struct {
	backend *Backend
	view.Plan
	stamps view.Stamps
	shell  warm.Shell

	zygote *os.File
	// files are the descriptors of the reply.
	files [fdCount]*os.File

	used      atomic.Bool
	closeOnce sync.Once
}

// connect asks z for the sandbox and waits for it.
func (s *box) connect(ctx context.Context, z *zygoteProcess) error {
	ours, theirs, err := fdio.SocketPair()
	if err != nil {
		return err
	}
	s.zygote = fdio.Pollable(ours, "sandbox")
	err = sendWaiting(z.socket, s.Plan, theirs)
	unix.Close(theirs)
	path := s.backend.host.SearchPath(s.Plan)

	var answer reply
	var fds []int
	stop := context.AfterFunc(ctx, s.release)
	if err == nil {
		fds, err = receive(s.zygote, &answer)
	}
	for i, fd := range fds {
		if i <= fdStderr {
			s.files[i] = fdio.Pollable(fd, "sandbox pipe")
		} else {
			s.files[i] = os.NewFile(uintptr(fd), "sandbox")
		}
	}
	s.shell = warm.Shell{
		Plan: &s.Plan, Path: path, Argument: answer.Argument, Memory: s.files[fdMemory], Report: s.files[fdReport],
		Prelude: s.files[fdPrelude], Stdin: s.files[fdStdin], Stdout: s.files[fdStdout], Stderr: s.files[fdStderr],
	}
	_, held := cgroup.Find(s.backend.config.Cgroups, cgroup.Memory)
	s.shell.Proc, s.shell.PollMemory = s.files[fdProc], !held
	switch {
	case !stop():
		err = context.Cause(ctx)
	case err != nil:
		err = fmt.Errorf("%w or ran out of descriptors: %w", errZygoteGone, err)
	case answer.Error != "":
		err = answer.err()
	default:
		return nil
	}
	return errors.Join(err, s.Close())
}

// Run hands the command to the waiting shell.
func (s *box) Run(ctx context.Context, cmd sandbox.Command) (sandbox.Exit, error) {
	if s.used.Swap(true) {
		return sandbox.Exit{}, sandbox.ErrUsed
	}
	if s.Spec.Loopback != "" && slices.ContainsFunc(cmd.Portals, func(p sandbox.Portal) bool { return p.Network == "tcp" }) {
		return sandbox.Exit{}, errors.New("a sandbox that shares its loopback cannot have a TCP portal")
	}
	if len(cmd.Portals) > 0 {
		stop, err := portal.Serve(cmd.Portals, s.listen)
		if err != nil {
			return sandbox.Exit{}, err
		}
		defer stop()
	}
	if cmd.Attach != nil {
		cmd.Attach(process{s})
	}
	return s.shell.Run(ctx, cmd, s)
}

func (s *box) Usable() bool {
	return !s.used.Load() && !fdio.HasEvent(s.zygote, unix.POLLIN|unix.POLLHUP|unix.POLLERR) && s.stamps.Hold()
}

// Ending waits for the zygote's word.
func (s *box) Ending() (end warm.Ending, err error) {
	var buf [maxEnding]byte
	n, err := s.zygote.Read(buf[:])
	if err == nil {
		// This fails if Close took the ending.
		_, err = binary.Decode(buf[:n], binary.NativeEndian, &end)
	}
	return end, err
}

// AwaitEmpty does not wait for processes that can change nothing lasting.
func (s *box) AwaitEmpty() (err error) {
	if s.Writes() || s.Spec.Cache != "" || s.Spec.Home != "" || s.Spec.Loopback != "" {
		_, err = s.zygote.Read(make([]byte, 1))
	}
	return err
}

// Kill ends every process of the sandbox, without waiting.
func (s *box) Kill() {
	// This fails only if the sandbox has already ended.
	_ = fdio.With(s.files[fdInit], func(fd int) error { return unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) })
}

// SetTimer has init end the sandbox after timeout.
func (s *box) SetTimer(timeout time.Duration) error {
	return fdio.With(s.files[fdTimer], func(fd int) error {
		return unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(timeout))}, nil)
	})
}

// release tells the zygote to destroy the sandbox.
func (s *box) release() {
	_ = fdio.With(s.zygote, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) }) // the zygote may be gone
}

// Close returns when the processes and mounts are gone.
func (s *box) Close() error {
	s.closeOnce.Do(func() {
		s.used.Store(true)
		// The report socket goes first: it would count as a use of the network namespace.
		if report := s.files[fdReport]; report != nil {
			report.Close()
		}
		s.release()
		for _, file := range s.files {
			if file != nil {
				file.Close()
			}
		}
		for buf := make([]byte, maxEnding); ; {
			if _, err := s.zygote.Read(buf); err != nil {
				break
			}
		}
		s.zygote.Close()
	})
	return nil
}
