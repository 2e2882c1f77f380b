package native

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// The worker sends the zygote a config and gets a reply, then sends plans. Each plan
// carries a socket of its own, on which follow a reply with descriptors, an ending when the
// shell has exited, and one byte when every process is gone. At any time the worker may send a
// request there, with one more socket for the reply. The worker shuts the plan's
// socket down to destroy the sandbox, and the zygote closes it when that is done.

const (
	// maxMessage bounds one message.
	maxMessage = 128 << 10
	// maxEnding has room for a [warm.Ending].
	maxEnding = 32
)

// config is what holds for every sandbox of a backend.
type config struct {
	Entries []pathset.Entry
	Cgroups []cgroup.Hierarchy
	// IDs is how many user ids a root worker has to give out, and 0 for any other worker.
	IDs uint32
	// Landlock is the ABI version to use, or 0.
	Landlock int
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

func send(socket int, message any, fds ...int) error {
	data, err := json.Marshal(message, rawStrings())
	if err != nil {
		return err
	}
	if len(data) > maxMessage {
		return fmt.Errorf("the paths of this sandbox take more than %d bytes", maxMessage)
	}
	return fdio.Send(socket, data, fds...)
}

// sendWaiting waits in Go's poller while the queue is full.
func sendWaiting(socket *os.File, message any, fds ...int) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Write(func(fd uintptr) bool {
		err = send(int(fd), message, fds...)
		return !errors.Is(err, unix.EAGAIN)
	}); closed != nil {
		return closed
	}
	return err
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
		if n, fds, err = fdio.Receive(int(fd), buf[:]); err == nil {
			err = json.Unmarshal(buf[:n], message, rawStrings())
		}
		return !errors.Is(err, unix.EAGAIN)
	}); waitErr != nil {
		return nil, waitErr
	}
	if err != nil {
		fdio.CloseAll(fds...)
		return nil, err
	}
	return fds, nil
}
