package egress

import (
	"bufio"
	"net"
	"sync"
	"time"
)

// A gatherer holds back this much, for this long.
const gatherBytes, gatherFor = 128 << 10, time.Millisecond

// gatherer can join small writes into large ones. TLS makes a system call, and wakes the
// client, for each 16 KiB.
type gatherer struct {
	net.Conn

	mu     sync.Mutex
	buffer *bufio.Writer
	timer  *time.Timer // nil unless it gathers
}

// gather holds writes back until the function that it returns is called.
func (g *gatherer) gather() (end func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.buffer == nil {
		g.buffer = bufio.NewWriterSize(g.Conn, gatherBytes)
	}
	g.timer = time.AfterFunc(gatherFor, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		_ = g.buffer.Flush() // the next write fails too
	})
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.timer.Stop()
		if g.timer = nil; g.buffer.Flush() != nil {
			g.Close()
		}
	}
}

func (g *gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.timer == nil {
		return g.Conn.Write(p)
	}
	if g.buffer.Buffered() == 0 || len(p) > g.buffer.Available() {
		g.timer.Reset(gatherFor)
	}
	return g.buffer.Write(p)
}
