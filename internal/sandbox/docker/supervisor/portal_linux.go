package supervisor

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/portal"
)

// listen opens a portal and hands it to the worker. Over a relayed link it opens a stream for each
// connection instead, whose first byte counts the portals before this one.
func (s *supervisor) listen(at portal.Address) error {
	socket, err := portal.Listen(at, &s.family.Plan, confine.LandlockVersion(), func(path string) error {
		return os.MkdirAll(filepath.Dir(path), 0o755)
	})
	if err != nil {
		return err
	}
	if s.handover != nil {
		defer unix.Close(socket)
		_, _, err := s.handover.WriteMsgUnix([]byte{0}, unix.UnixRights(socket), nil)
		return err
	}
	number := byte(s.portals)
	s.portals++
	relayed := sandbox.Portal{Network: at.Network, Address: at.Address, Serve: func(conn net.Conn) { s.relay(number, conn) }}
	_, err = portal.Serve([]sandbox.Portal{relayed}, func(portal.Address) (net.Listener, error) { return portal.Adopt(socket) })
	return err
}

// relay returns, and so makes room for another connection, once the worker has sent all it will.
func (s *supervisor) relay(number byte, conn net.Conn) {
	stream, err := s.session.OpenStream(context.Background())
	if err == nil {
		_, err = stream.Write([]byte{number})
	}
	if err != nil {
		conn.Close()
		return
	}
	var halves atomic.Int32
	pass := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if err = errors.Join(err, to.(interface{ CloseWrite() error }).CloseWrite()); err != nil {
			_ = stream.Reset() // fails only with the link
		}
		if err != nil || halves.Add(1) == 2 {
			stream.Close()
			conn.Close()
		}
	}
	go pass(stream, conn)
	pass(conn, stream)
}
