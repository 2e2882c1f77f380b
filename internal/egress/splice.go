package egress

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// spliceFrom is the size from which a plain download is worth a connection of its own.
const spliceFrom = 4 << 20

var errDetached = errors.New("the connection has been taken from the transport")

// serverConn counts the bytes of a connection that a transport uses.
type serverConn struct {
	net.Conn
	row *row
	// release ends the session's hold on it.
	release func() bool
	// detached hides it from the transport, which then neither reads nor closes it.
	detached atomic.Bool
}

func (c *serverConn) Read(p []byte) (int, error) {
	if c.detached.Load() {
		return 0, errDetached
	}
	n, err := c.Conn.Read(p)
	c.row.received.Add(int64(n))
	return n, err
}

func (c *serverConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.row.sent.Add(int64(n))
	return n, err
}

func (c *serverConn) Close() error {
	if c.detached.Load() {
		return nil
	}
	c.release()
	return c.Conn.Close()
}

// forwardPlain passes a request on without TLS. The bulk of a large answer goes from socket to
// socket inside the kernel, which the transport cannot do.
func (s *Session) forwardPlain(w http.ResponseWriter, r *http.Request, d *destination) {
	var conn *serverConn
	var start *bufferedStart
	logins := s.proxy.logins
	relay := s.relay(d, d.plain(), logins)
	relay.ModifyResponse = func(response *http.Response) error {
		// An upstream proxy's own answers may quote the request, with the worker's login in it.
		if logins != nil && (response.StatusCode >= http.StatusBadRequest || r.Method == http.MethodTrace) {
			logins.header(response.Header)
			logins.body(response)
		} else if r.Method == http.MethodGet && r.ContentLength == 0 && response.ContentLength >= spliceFrom && response.Body != http.NoBody {
			conn.detached.Store(true)
			start = &bufferedStart{response.Body, response.ContentLength}
			response.Body = start
		}
		return nil
	}
	defer func() {
		if start != nil {
			conn.release()
			conn.Conn.Close()
		}
	}()
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn.(*serverConn) }}
	if relay.ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(r.Context(), trace))); start != nil {
		// If it falls short, the server sees that and closes the client's connection.
		n, _ := io.CopyN(w, conn.Conn, start.left)
		conn.row.received.Add(n)
	}
}

// bufferedStart is as much of a body as the transport had read when it lost the connection.
type bufferedStart struct {
	io.ReadCloser
	left int64
}

func (b *bufferedStart) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.left -= int64(n); errors.Is(err, errDetached) {
		err = io.EOF
	}
	return n, err
}
