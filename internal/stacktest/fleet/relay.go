//go:build linux

package fleet

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/stacktest"
)

// Relay passes TCP connections on to a server, until it is told to cut them.
type Relay struct {
	Address string
	open    sync.Map // of *link
}

// link is one relayed connection.
type link struct {
	client, server net.Conn
	deaf           atomic.Bool
}

// NewRelay listens on a free port of host until the test ends.
func NewRelay(t stacktest.T, host, server string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", host+":0")
	stacktest.Must(t, err)
	r := &Relay{Address: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		r.Cut(0)
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.serve(client, server)
		}
	}()
	return r
}

func (r *Relay) serve(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	l := &link{client: client, server: server}
	r.open.Store(l, nil)
	defer r.open.Delete(l)
	go func() {
		_, _ = io.Copy(server, client) // however it ends, so does the connection
		server.Close()
	}()
	_, _ = io.Copy(l, server)
}

func (l *link) Write(answer []byte) (int, error) {
	if l.deaf.Load() {
		return len(answer), nil
	}
	return l.client.Write(answer)
}

// Cut closes the open connections. Before that, for as long as deaf, requests still reach the
// server while its answers are lost.
func (r *Relay) Cut(deaf time.Duration) {
	var links []*link
	for l := range r.open.Range {
		links = append(links, l.(*link))
		l.(*link).deaf.Store(true)
	}
	time.Sleep(deaf)
	for _, l := range links {
		l.client.Close()
		l.server.Close()
	}
}
