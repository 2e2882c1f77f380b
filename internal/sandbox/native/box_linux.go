package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

var errZygoteGone = errors.New("the sandbox zygote ended")

// box is the worker's side of one sandbox.
type box struct {
	backend *Backend
	request
	stamps map[string]stamp
	path   string

	zygote *os.File
	// files are the descriptors of the reply, and argument is its Argument.
	files    [fdCount]*os.File
	argument int64

	used      atomic.Bool
	closeOnce sync.Once
}

// connect asks z for the sandbox and waits for it.
func (s *box) connect(ctx context.Context, z *zygoteProcess) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	s.zygote = pollable(ours, "sandbox")
	err = z.send(s.request, theirs)
	unix.Close(theirs)
	s.path = s.backend.searchPath(s.request)

	var answer reply
	var fds []int
	stop := context.AfterFunc(ctx, s.release)
	if err == nil {
		fds, err = receive(s.zygote, &answer)
	}
	for i, fd := range fds {
		if i <= fdStderr {
			s.files[i] = pollable(fd, "sandbox pipe")
		} else {
			s.files[i] = os.NewFile(uintptr(fd), "sandbox")
		}
	}
	s.argument = answer.Argument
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

// Usable also notices a hidden path that has appeared or been replaced, and so has no mask.
func (s *box) Usable() bool {
	if s.used.Load() || hasEvent(s.zygote, unix.POLLIN|unix.POLLHUP|unix.POLLERR) {
		return false
	}
	for path, before := range s.stamps {
		if now, _ := stampOf(path); now != before {
			return false
		}
	}
	return true
}

// hasEvent reports whether file has one of the events now, or is closed.
func hasEvent(file *os.File, events int16) bool {
	var now int16
	return withFD(file, func(fd int) error { now = pending(fd); return nil }) != nil || now&events != 0
}

// kill ends every process of the sandbox, without waiting.
func (s *box) kill() {
	// This fails only if the sandbox has already ended.
	_ = withFD(s.files[fdInit], func(fd int) error { return unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) })
}

// setTimer has init end the sandbox after timeout.
func (s *box) setTimer(timeout time.Duration) error {
	return withFD(s.files[fdTimer], func(fd int) error {
		return unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(timeout))}, nil)
	})
}

// release tells the zygote to destroy the sandbox.
func (s *box) release() {
	_ = withFD(s.zygote, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) }) // the zygote may be gone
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
		for buf := make([]byte, len(ending{})); ; {
			if _, err := s.zygote.Read(buf); err != nil {
				break
			}
		}
		s.zygote.Close()
	})
	return nil
}
