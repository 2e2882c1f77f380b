// Package fdio works with raw descriptors, and passes them between processes.
package fdio

import (
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// maxFDs bounds the descriptors in one message.
const maxFDs = 16

// SocketPair returns two connected sockets that keep message borders.
func SocketPair() (a, b int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	return fds[0], fds[1], os.NewSyscallError("socketpair", err)
}

// Send sends one message, with descriptors.
func Send(socket int, data []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	for {
		if err := unix.Sendmsg(socket, data, rights, nil, unix.MSG_NOSIGNAL); err != unix.EINTR {
			return os.NewSyscallError("sendmsg", err)
		}
	}
}

// Receive returns a message that has already arrived, or EAGAIN.
func Receive(socket int, buf []byte) (n int, fds []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*maxFDs))
	n, rightsLen, flags, _, err := unix.Recvmsg(socket, buf, rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return 0, nil, err
	}
	if n == 0 {
		return 0, nil, io.EOF
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(controls) > 0 {
		fds, err = unix.ParseUnixRights(&controls[0])
	}
	if flags&unix.MSG_CTRUNC != 0 {
		CloseAll(fds...)
		return 0, nil, unix.EMFILE
	}
	return n, fds, err
}

// Pollable wraps fd so that waiting on it parks a goroutine and not a thread.
func Pollable(fd int, name string) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on an open descriptor
	return os.NewFile(uintptr(fd), name)
}

// With calls use unless file is closed. Unlike File.Fd, it is safe beside Close.
func With(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// Poll waits for events, for ever if timeout is negative.
func Poll(fds []unix.PollFd, timeout int) error {
	for {
		if _, err := unix.Poll(fds, timeout); err != unix.EINTR {
			return os.NewSyscallError("poll", err)
		}
	}
}

// Pending returns the events that fd has now.
func Pending(fd int) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if Poll(fds, 0) != nil {
		return unix.POLLERR
	}
	return fds[0].Revents
}

// CloseAll closes descriptors that hold no unwritten data.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// HasEvent reports whether file has one of the events now, or is closed.
func HasEvent(file *os.File, events int16) bool {
	var now int16
	return With(file, func(fd int) error { now = Pending(fd); return nil }) != nil || now&events != 0
}

// Open opens path from dir, to be closed on exec.
func Open(dir int, path string, flags int) (int, error) {
	fd, err := unix.Openat(dir, path, flags|unix.O_CLOEXEC, 0)
	return fd, PathError("open", path, err)
}

// OpenResolved opens a path whose symlinks were resolved earlier. It refuses one that has
// appeared since, which a job could have aimed anywhere.
func OpenResolved(path string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == unix.ELOOP {
		return 0, fmt.Errorf("%s has a symlink in it", path)
	}
	return fd, PathError("open", path, err)
}

// PathError adds op and path to an error, and keeps nil.
func PathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: op, Path: path, Err: err}
}

// ReadSmall returns the start of a file under /proc, or nothing if its process is gone.
func ReadSmall(dir int, path string) []byte {
	fd, err := Open(dir, path, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	buf := make([]byte, 2048)
	n, _ := unix.Read(fd, buf)
	return buf[:max(n, 0)]
}

// Names lists a folder.
func Names(dir int, path string) ([]string, error) {
	fd, err := Open(dir, path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), path)
	defer folder.Close()
	return folder.Readdirnames(0)
}

// Guests lists the processes in a sandbox's /proc, but for the first, which is Sluice's.
func Guests(proc int) []string {
	names, _ := Names(proc, ".") // nothing is there once the sandbox has gone
	return slices.DeleteFunc(names, func(name string) bool { return name == "1" || name[0] < '0' || name[0] > '9' })
}
