package native

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/portal"
	"github.com/sluice/sluice/internal/sandbox/warm"
)

// request has the zygote act inside a sandbox. At most one field is set.
type request struct {
	// Listen and Family ask for a socket, whose connections reach the worker with no relay between.
	Listen *portal.Address
	Family int
	Signal unix.Signal
}

// ask returns the socket that was asked for, if any.
func (s *box) ask(req request) (int, error) {
	ours, theirs, err := fdio.SocketPair()
	if err != nil {
		return 0, err
	}
	replies := fdio.Pollable(ours, "reply")
	defer replies.Close()
	err = sendWaiting(s.zygote, req, theirs)
	unix.Close(theirs)
	var answer reply
	var fds []int
	if err == nil {
		fds, err = receive(replies, &answer)
	}
	if err != nil {
		return 0, fmt.Errorf("the sandbox has ended: %w", err)
	} else if len(fds) == 0 {
		return 0, answer.err()
	}
	return fds[0], nil
}

func (s *box) listen(at portal.Address) (net.Listener, error) {
	socket, err := s.ask(request{Listen: &at})
	if err != nil {
		return nil, err
	}
	return portal.Adopt(socket)
}

// process is a box as a [sandbox.Process].
type process struct{ box *box }

func (p process) Loopback() string { return p.box.Spec.Loopback }

func (p process) Signal(signal unix.Signal) error {
	_, err := p.box.ask(request{Signal: signal})
	return err
}

func (p process) Listen(at netip.AddrPort) (net.Listener, error) {
	return p.box.listen(portal.Address{Network: "tcp", Address: at.String()})
}

func (p process) servers() (servers portal.Servers, err error) {
	err = fdio.With(p.box.files[fdProc], func(proc int) error {
		servers = portal.FindServers(proc)
		return nil
	})
	return servers, err
}

func (p process) Ports() ([]int, error) {
	servers, err := p.servers()
	return servers.Ports(), err
}

func (p process) Dial(ctx context.Context, port int) (net.Conn, error) {
	servers, err := p.servers()
	if err != nil {
		return nil, err
	}
	return servers.Dial(ctx, port, func(family int) (int, error) { return p.box.ask(request{Family: family}) })
}

// answer serves one request. An error means that the worker has let go.
func (c *cell) answer() error {
	buf := make([]byte, 2*unix.PathMax)
	n, replies, err := fdio.Receive(c.worker, buf)
	if errors.Is(err, unix.EMFILE) {
		return nil // the worker sees its socket close
	} else if err != nil {
		return err
	}
	defer fdio.CloseAll(replies...)
	var req request
	if err := json.Unmarshal(buf[:n], &req, rawStrings()); err != nil {
		return err
	}
	var sockets fdSet
	defer sockets.close()
	switch {
	case req.Listen != nil:
		sockets.keep(c.openPortal(*req.Listen))
	case req.Family != 0:
		sockets.keep(portal.Socket(req.Family))
	case c.shell.Running():
		err = warm.Signal(c.shell.PID, c.terminal, req.Signal)
	default:
		err = os.ErrProcessDone
	}
	var answer reply
	if err = errors.Join(err, sockets.err); err != nil {
		answer = failure(err)
	}
	_ = send(replies[0], answer, sockets.fds...) // the worker may have given up
	return nil
}

func (c *cell) openPortal(at portal.Address) (int, error) {
	socket, err := portal.Listen(at, &c.Plan, c.Landlock, func(path string) error { return c.makeScratchDirs(filepath.Dir(path)) })
	if err == nil && at.Network == "unix" {
		if err = os.Lchown(at.Address, c.id.outerUID, c.id.outerGID); err != nil {
			unix.Close(socket)
		}
	}
	return socket, err
}
