package docker

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/fdio"
)

const (
	// linkDir, in a sandbox's folder, holds the socket that the supervisor dials.
	linkDir = "link"
	// maxAnswers bounds all that a supervisor may say, apart from output.
	maxAnswers = 1 << 20
)

var errLinkLost = errors.New("its supervisor is gone")

// listenIn makes a sandbox's socket, and stop removes it. Only its container can reach it, since the
// sandbox's folder is the worker's.
func listenIn(dir string) (listener *net.UnixListener, stop func(), err error) {
	dir = filepath.Join(dir, linkDir)
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return nil, nil, err
	}
	fd, err := fdio.Open(unix.AT_FDCWD, dir, unix.O_PATH)
	if err != nil {
		return nil, nil, err
	}
	// The real path may be too long for a socket's address.
	path := fmt.Sprintf("/proc/self/fd/%d/%s", fd, filepath.Base(supervisor.Socket))
	if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err != nil {
		unix.Close(fd)
		return nil, nil, err
	}
	stop = func() {
		listener.Close()
		unix.Close(fd)
	}
	if err := os.Chmod(path, 0o666); err != nil {
		stop()
		return nil, nil, err
	}
	return listener, stop, nil
}

// link is the worker's end of what package supervisor describes.
type link struct {
	session *yamux.Session
	// handover is nil if the link is relayed.
	handover              *net.UnixConn
	stdout, stderr, stdin *yamux.Stream
	answers               *gob.Decoder

	// listening is held while a portal is opened, and guards opened, which counts them.
	listening sync.Mutex
	opened    uint32
	// portals holds each open *relayedPortal by its number.
	portals sync.Map

	mu     sync.Mutex // guards the rest
	orders *gob.Encoder
}

// attached is a container's standard streams as a connection.
type attached struct {
	net.Conn
	stdout *io.PipeReader
}

func (a attached) Read(p []byte) (int, error) { return a.stdout.Read(p) }
func (a attached) Close() error               { return errors.Join(a.stdout.Close(), a.Conn.Close()) }

func connect(streams *attachment, listener *net.UnixListener) (_ *link, err error) {
	l, kind := &link{}, make([]byte, 1)
	if _, err := io.ReadFull(streams.stdout, kind); err != nil {
		return nil, errLinkLost
	}
	conn := net.Conn(attached{streams.Conn, streams.stdout})
	if kind[0] == supervisor.Direct {
		if err := listener.SetDeadline(time.Now().Add(callTimeout)); err != nil {
			return nil, err
		}
		if conn, err = listener.Accept(); err != nil {
			return nil, err
		}
		if l.handover, err = listener.AcceptUnix(); err != nil {
			conn.Close()
			return nil, err
		}
	}
	if l.session, err = yamux.Client(conn, supervisor.LinkConfig(l.relayed()), nil); err != nil {
		return nil, err
	}
	var control *yamux.Stream
	for _, stream := range []**yamux.Stream{&control, &l.stdout, &l.stderr, &l.stdin} {
		if *stream, err = l.session.OpenStream(context.Background()); err != nil {
			l.close()
			return nil, errLinkLost
		}
	}
	l.orders, l.answers = gob.NewEncoder(control), gob.NewDecoder(io.LimitReader(control, maxAnswers))
	if l.relayed() {
		go l.acceptRelayed()
	}
	return l, nil
}

func (l *link) relayed() bool { return l.handover == nil }

func (l *link) close() {
	l.session.Close()
	if !l.relayed() {
		l.handover.Close()
	}
}

func (l *link) send(order supervisor.Order) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.orders.Encode(order) != nil {
		l.close()
	}
}

func (l *link) call(order supervisor.Order) (sandbox.Exit, error) {
	l.send(order)
	return l.answer()
}

func (l *link) answer() (sandbox.Exit, error) {
	var a supervisor.Answer
	if l.answers.Decode(&a) != nil {
		l.close()
		return a.Exit, errLinkLost
	}
	for _, kind := range []error{sandbox.ErrWorkingDir, sandbox.ErrBadCommand} {
		if detail, ok := strings.CutPrefix(a.Error, kind.Error()); ok {
			return a.Exit, fmt.Errorf("%w%s", kind, detail)
		}
	}
	if a.Error != "" {
		return a.Exit, errors.New(a.Error)
	}
	return a.Exit, nil
}
