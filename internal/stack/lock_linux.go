package stack

import (
	"context"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/statefile"
)

// Each byte of the lock file is a lock of its own. The kernel drops them when a process dies.
const (
	ownerByte   = iota // the stack, from start to exit
	readyByte          // the stack, while it serves
	clientsByte        // shared by commands that use the stack; an on-demand stack takes it to exit
	starterByte        // the command that is starting a stack
)

const pollInterval = 2 * time.Millisecond

// lockFile is never closed, since closing any descriptor of it drops all of a process's locks.
type lockFile struct {
	fd    uintptr
	state string
}

func openLock(state string) (lockFile, error) {
	if err := os.MkdirAll(state, 0o700); err != nil {
		return lockFile{}, err
	}
	path := filepath.Join(state, "stack.lock")
	fd, err := unix.Open(path, unix.O_CREAT|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return lockFile{}, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return lockFile{uintptr(fd), state}, nil
}

// try takes, changes or (with F_UNLCK) drops a lock without waiting.
func (l lockFile) try(offset int64, kind int16) bool {
	return unix.FcntlFlock(l.fd, unix.F_SETLK, &unix.Flock_t{Type: kind, Start: offset, Len: 1}) == nil
}

// holder returns the process that holds a lock, which is 0 if it is in another PID namespace.
func (l lockFile) holder(offset int64) (pid int, held bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}
	err := unix.FcntlFlock(l.fd, unix.F_GETLK, &lock)
	return int(lock.Pid), err == nil && lock.Type != unix.F_UNLCK
}

func (l lockFile) held(offset int64) bool {
	_, held := l.holder(offset)
	return held
}

func (l lockFile) signalStack(signal unix.Signal) {
	if pid, held := l.holder(readyByte); held && pid > 0 {
		_ = unix.Kill(pid, signal) // it may have just exited
	}
}

func (l lockFile) infoPath() string { return filepath.Join(l.state, "stack.json") }

// info describes the running stack or else the last one, if there was one.
func (l lockFile) info() (info Info, err error) {
	data, err := os.ReadFile(l.infoPath())
	if errors.Is(err, os.ErrNotExist) {
		return info, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &info)
	}
	return info, err
}

func (l lockFile) announce(info Info) error {
	data, err := json.Marshal(info)
	if err == nil {
		err = statefile.Write(l.infoPath(), data)
	}
	if err == nil && !l.try(readyByte, unix.F_WRLCK) {
		err = errors.New("cannot lock the state folder")
	}
	return err
}

func poll(ctx context.Context, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
	return nil
}
