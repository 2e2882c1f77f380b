// Package portal carries connections into and out of a sandbox.
package portal

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/pathset"
)

const (
	// MaxConnections bounds those that one portal serves at a time, so that a command cannot use
	// up the worker's descriptors. Further ones wait their turn.
	MaxConnections = 256
	acceptRetry    = 50 * time.Millisecond
)

// Address is where a portal listens.
type Address struct{ Network, Address string }

func (a Address) check() error {
	switch a.Network {
	case "tcp":
		if at, err := netip.ParseAddrPort(a.Address); err != nil || !at.Addr().IsLoopback() || at.Port() == 0 {
			return errors.New("it is not a loopback address with a port")
		}
	case "unix":
		if a.Address != path.Clean(a.Address) || !pathset.Within(path.Dir(a.Address), sandbox.PrivateDir, sandbox.TmpDir) {
			return errors.New("it is not a clean path under " + sandbox.PrivateDir + " or " + sandbox.TmpDir)
		}
	default:
		return errors.New("its network is neither tcp nor unix")
	}
	return nil
}

// Serve opens each portal with listen and serves it until stop, which closes every connection.
func Serve(portals []sandbox.Portal, listen func(Address) (net.Listener, error)) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.Background())
	var loops sync.WaitGroup
	var listeners []net.Listener
	stop = func() {
		cancel()
		for _, listener := range listeners {
			listener.Close()
		}
		loops.Wait()
	}
	for _, p := range portals {
		var listener net.Listener
		at := Address{p.Network, p.Address}
		if err = at.check(); err == nil {
			listener, err = listen(at)
		}
		if err != nil {
			stop()
			return nil, fmt.Errorf("open a portal at %s: %w", p.Address, err)
		}
		listeners = append(listeners, listener)
		loops.Go(func() {
			for conn := range Accept(ctx, listener, p.Serve).Range {
				conn.(net.Conn).Close()
			}
		})
	}
	return stop, nil
}

// Accept serves a listener until it is closed or ctx ends. The keys of open are the connections that
// are still being served.
func Accept(ctx context.Context, listener net.Listener, serve func(net.Conn)) (open *sync.Map) {
	open = new(sync.Map)
	slots := make(chan struct{}, MaxConnections)
	for {
		select {
		case <-ctx.Done():
			return open
		case slots <- struct{}{}:
		}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return open
		} else if err != nil {
			<-slots
			time.Sleep(acceptRetry) // the worker is out of descriptors for now
			continue
		}
		open.Store(conn, nil)
		go func() {
			serve(conn)
			open.Delete(conn)
			<-slots
		}()
	}
}
