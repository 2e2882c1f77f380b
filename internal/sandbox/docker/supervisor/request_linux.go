package supervisor

import (
	"context"
	"encoding/binary"
	"encoding/gob"
	"io"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/portal"
	"github.com/sluice/sluice/internal/sandbox/warm"
)

func (s *supervisor) acceptRequests() {
	for {
		stream, err := s.session.Accept()
		if err != nil {
			return
		}
		go s.answer(stream)
	}
}

func (s *supervisor) answer(stream net.Conn) {
	var req Request
	if Read(stream, &req) != nil {
		stream.Close()
		return
	}
	then := func() { stream.Close() }
	var a Answer
	var err error
	switch f := s.family; {
	case req.Listen != nil:
		var stop func()
		if stop, err = s.listen(*req.Listen, req.Number); stop != nil {
			then = func() {
				_, _ = io.Copy(io.Discard, stream) // any end will do
				stop()
				stream.Close()
			}
		}
	case req.Signal != 0:
		err = warm.Signal(f.pid, f.terminal, req.Signal)
	case req.Dial != 0:
		var conn net.Conn
		if conn, err = portal.FindServers(f.proc).Dial(context.Background(), req.Dial, portal.Socket); err == nil {
			then = func() { portal.Join(stream, conn) }
		}
	default:
		a.Ports = portal.FindServers(f.proc).Ports()
	}
	if err != nil {
		a.Error = err.Error()
	}
	_ = gob.NewEncoder(stream).Encode(a) // the worker may have given up
	then()
}

// listen opens a portal and hands it to the worker, or else relays it until stop.
func (s *supervisor) listen(at portal.Address, number uint32) (stop func(), err error) {
	socket, err := portal.Listen(at, &s.family.Plan, confine.LandlockVersion(), func(path string) error {
		return os.MkdirAll(filepath.Dir(path), 0o755)
	})
	if err != nil {
		return nil, err
	}
	if s.handover != nil {
		defer unix.Close(socket)
		_, _, err := s.handover.WriteMsgUnix(binary.BigEndian.AppendUint32(nil, number), unix.UnixRights(socket), nil)
		return nil, err
	}
	relayed := sandbox.Portal{Network: at.Network, Address: at.Address, Serve: func(conn net.Conn) { s.relay(number, conn) }}
	return portal.Serve([]sandbox.Portal{relayed}, func(portal.Address) (net.Listener, error) { return portal.Adopt(socket) })
}

// relay returns, and so makes room for another connection, once the worker has sent all it will.
func (s *supervisor) relay(number uint32, conn net.Conn) {
	stream, err := s.session.OpenStream(context.Background())
	if err == nil {
		err = binary.Write(stream, binary.BigEndian, number)
	}
	if err != nil {
		conn.Close()
		return
	}
	portal.Join(conn, stream)
}
