package docker

import (
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/portal"
)

// ask sends a request on a stream of its own, which the caller closes unless there is an error.
func (l *link) ask(ctx context.Context, req supervisor.Request) (net.Conn, []int, error) {
	// The command can slow the supervisor.
	ctx, cancel := context.WithTimeout(ctx, killGrace)
	defer cancel()
	stream, err := l.session.OpenStream(ctx)
	if err != nil {
		return nil, nil, errors.Join(errLinkLost, ctx.Err())
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.Reset() }) // fails only with the link
	var a supervisor.Answer
	if err = gob.NewEncoder(stream).Encode(req); err == nil {
		err = supervisor.Read(io.LimitReader(stream, maxAnswers), &a)
	}
	switch {
	case !stop():
		err = context.Cause(ctx)
	case err != nil:
		err = errLinkLost
	case a.Error != "":
		err = errors.New(a.Error)
	default:
		return stream, a.Ports, nil
	}
	stream.Close()
	return nil, nil, err
}

// process is a link as a [sandbox.Process].
type process struct{ link *link }

func (process) Loopback() string { return "" }

func (p process) call(req supervisor.Request) ([]int, error) {
	stream, ports, err := p.link.ask(context.Background(), req)
	if err == nil {
		stream.Close()
	}
	return ports, err
}

func (p process) Signal(signal syscall.Signal) error {
	_, err := p.call(supervisor.Request{Signal: signal})
	return err
}

func (p process) Ports() ([]int, error) { return p.call(supervisor.Request{}) }

func (p process) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port == 0 {
		return nil, syscall.ECONNREFUSED
	}
	conn, _, err := p.link.ask(ctx, supervisor.Request{Dial: port})
	return conn, err
}

func (p process) Listen(at netip.AddrPort) (net.Listener, error) {
	return p.link.listen(portal.Address{Network: "tcp", Address: at.String()})
}

// listen opens a portal in the container.
func (l *link) listen(at portal.Address) (net.Listener, error) {
	l.listening.Lock()
	defer l.listening.Unlock()
	l.opened++
	number := l.opened
	p := &relayedPortal{conns: make(chan net.Conn), closed: make(chan struct{})}
	l.portals.Store(number, p) // a connection can come before the answer
	stream, _, err := l.ask(context.Background(), supervisor.Request{Listen: &at, Number: number})
	p.close = sync.OnceFunc(func() {
		l.portals.Delete(number)
		if close(p.closed); stream != nil {
			stream.Close()
		}
	})
	if err == nil && l.relayed() {
		return p, nil
	}
	if p.close(); err != nil {
		return nil, err
	}
	return l.takeOver(number)
}

// takeOver returns a socket that was sent before its answer. It drops those that came too late.
func (l *link) takeOver(number uint32) (net.Listener, error) {
	raw, err := l.handover.SyscallConn()
	for err == nil {
		var fds []int
		sent := make([]byte, 4)
		if closed := raw.Control(func(fd uintptr) { _, fds, err = fdio.Receive(int(fd), sent) }); closed != nil {
			err = closed
		}
		if len(fds) == 1 && binary.BigEndian.Uint32(sent) == number {
			return portal.Adopt(fds[0])
		}
		fdio.CloseAll(fds...)
	}
	return nil, errors.Join(errors.New("no socket was handed over"), err)
}

func (l *link) acceptRelayed() {
	for {
		conn, err := l.session.Accept()
		if err != nil {
			return
		}
		go func() {
			var number uint32
			err := binary.Read(conn, binary.BigEndian, &number)
			found, _ := l.portals.Load(number)
			p, ok := found.(*relayedPortal)
			if err != nil || !ok {
				conn.Close()
				return
			}
			select {
			case p.conns <- conn:
			case <-p.closed:
				conn.Close()
			}
		}()
	}
}

// relayedPortal is a listener whose connections come over the link.
type relayedPortal struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (p *relayedPortal) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *relayedPortal) Close() error   { p.close(); return nil }
func (p *relayedPortal) Addr() net.Addr { return &net.UnixAddr{} }
