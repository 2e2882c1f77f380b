package native

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// The worker sends the zygote a config and gets a reply, then sends requests. Each request
// carries a socket of its own, on which follow a reply with descriptors, an ending when the
// shell has exited, and one byte when every process is gone. Before the command starts, the worker
// may send a portal's address there, and gets a reply with its listener. The worker shuts that
// socket down to destroy the sandbox, and the zygote closes it when that is done.

// maxMessage bounds one message.
const maxMessage = 128 << 10

// config is what holds for every sandbox of a backend.
type config struct {
	Bash    string
	Env     []string
	Entries []pathset.Entry
	Cgroups []cgroup.Hierarchy
	// IDs is how many user ids a root worker has to give out, and 0 for any other worker.
	IDs uint32
	// Landlock is the ABI version to use, or 0.
	Landlock int
}

// request asks for a sandbox.
type request struct {
	Spec sandbox.Spec
	// UID and GID own the files that the command makes.
	UID, GID int
	// Alias is the workspace's second path, if it has one.
	Alias  string
	Hidden []hiddenPath
}

// hiddenPath is a host path to mask, with symlinks resolved.
type hiddenPath struct {
	Path  string
	IsDir bool
}

type reply struct {
	Error string
	// Refused marks an Error in making namespaces. The worker, which sees the host, adds the fix.
	Refused bool
	// Argument is the address of the shell's placeholder, or 0 if it cannot be overwritten.
	Argument int64
}

func failure(err error) reply {
	return reply{Error: err.Error(), Refused: errors.Is(err, errNoNamespaces)}
}

func (r reply) err() error {
	switch {
	case r.Refused:
		return fmt.Errorf("%w: %s: %s", errNoNamespaces, strings.TrimPrefix(r.Error, errNoNamespaces.Error()+": "), fixNamespaces())
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}

// The descriptors in a reply, in order. The last is sent only with an Argument.
const (
	fdPrelude = iota
	fdStdin
	fdStdout
	fdStderr
	fdReport
	fdTimer
	fdInit
	fdProc
	fdMemory
	fdCount
)

// ending tells how the shell exited: its code, these flags, and its usage.
type ending [18]byte

func (e *ending) setUsage(u sandbox.Usage) {
	binary.NativeEndian.PutUint64(e[2:], uint64(u.CPU))
	binary.NativeEndian.PutUint64(e[10:], uint64(u.PeakMemory))
}

func (e *ending) usage() sandbox.Usage {
	return sandbox.Usage{CPU: time.Duration(binary.NativeEndian.Uint64(e[2:])), PeakMemory: int64(binary.NativeEndian.Uint64(e[10:]))}
}

const (
	endedByKill = 1 << iota
	// endedAlone means that no other process was left. Without it there may or may not be one.
	endedAlone
	endedOverMemory
	endedOverTasks
	endedOverTmp
)

// rawStrings encodes strings as bytes, since paths need not be UTF-8.
var rawStrings = sync.OnceValue(func() json.Options {
	return json.JoinOptions(
		json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, s string) error {
			return json.MarshalEncode(enc, []byte(s))
		})),
		json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, s *string) error {
			var raw []byte
			err := json.UnmarshalDecode(dec, &raw)
			*s = string(raw)
			return err
		})),
		json.OmitZeroStructFields(true))
})

var messageBuffers = sync.Pool{New: func() any { return new([maxMessage]byte) }}

// socketPair returns two connected sockets that keep message borders.
func socketPair() (a, b int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	return fds[0], fds[1], os.NewSyscallError("socketpair", err)
}

func send(socket int, message any, fds ...int) error {
	data, err := json.Marshal(message, rawStrings())
	if err != nil {
		return err
	}
	if len(data) > maxMessage {
		return fmt.Errorf("the paths of this sandbox take more than %d bytes", maxMessage)
	}
	return sendBytes(socket, data, fds...)
}

func sendBytes(socket int, data []byte, fds ...int) error {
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

// receive waits in Go's poller for one message.
func receive(socket *os.File, message any) (fds []int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	if waitErr := raw.Read(func(fd uintptr) bool {
		buf := messageBuffers.Get().(*[maxMessage]byte)
		defer messageBuffers.Put(buf)
		var n int
		if n, fds, err = receiveBytes(int(fd), buf[:]); err == nil {
			err = json.Unmarshal(buf[:n], message, rawStrings())
		}
		return !errors.Is(err, unix.EAGAIN)
	}); waitErr != nil {
		return nil, waitErr
	}
	if err != nil {
		closeAll(fds...)
		return nil, err
	}
	return fds, nil
}

// receiveBytes returns a message that has already arrived, or EAGAIN.
func receiveBytes(socket int, buf []byte) (n int, fds []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*fdCount))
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
		closeAll(fds...)
		return 0, nil, unix.EMFILE
	}
	return n, fds, err
}

// pollable wraps fd so that waiting on it parks a goroutine and not a thread.
func pollable(fd int, name string) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on an open descriptor
	return os.NewFile(uintptr(fd), name)
}

// withFD calls use unless file is closed. Unlike File.Fd, it is safe beside Close.
func withFD(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// poll waits for events, for ever if timeout is negative.
func poll(fds []unix.PollFd, timeout int) error {
	for {
		if _, err := unix.Poll(fds, timeout); err != unix.EINTR {
			return os.NewSyscallError("poll", err)
		}
	}
}

// pending returns the events that fd has now.
func pending(fd int) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if poll(fds, 0) != nil {
		return unix.POLLERR
	}
	return fds[0].Revents
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
