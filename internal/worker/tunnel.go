//go:build linux

package worker

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

const (
	maxTunnels = 256
	// tunnelPoll is how long one step waits, and tunnelIdle how long a connection lasts without a step.
	tunnelPoll = 20 * time.Second
	tunnelIdle = 3 * tunnelPoll
)

// tunnels are the operators' connections into one job.
type tunnels struct {
	mu     sync.Mutex
	open   map[string]*tunnel
	noted  map[string]bool
	closed bool
}

type tunnel struct {
	net.Conn
	operator string
	expiry   *time.Timer
}

func (t *tunnels) close(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if conn := t.open[name]; conn != nil {
		conn.expiry.Stop()
		conn.Close()
		delete(t.open, name)
	}
}

func (t *tunnels) closeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, conn := range t.open {
		conn.expiry.Stop()
		conn.Close()
	}
	t.open, t.closed = nil, true
}

// dial records each operator's first connection to each port before it is made.
func (b *background) dial(ctx context.Context, step workorder.Tunnel) (string, error) {
	t := &b.tunnels
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || len(t.open) >= maxTunnels {
		return "", rpc.Errorf(wire.ErrorUnavailable, "job %s has ended, or has %d forwarded connections", step.ID, maxTunnels)
	}
	if t.open == nil {
		t.open, t.noted = map[string]*tunnel{}, map[string]bool{}
	}
	if what := fmt.Sprintf("forward: port %d to operator %s", step.Port, step.Operator); !t.noted[what] {
		if err := b.note(what); err != nil {
			return "", err
		}
		t.noted[what] = true
	}
	ctx, cancel := context.WithTimeout(ctx, inputPatience)
	defer cancel()
	conn, err := b.process.Dial(ctx, step.Port)
	if err != nil {
		return "", rpc.Errorf(wire.ErrorNotFound, "job %s does not answer on port %d", step.ID, step.Port)
	}
	name := rand.Text()
	t.open[name] = &tunnel{conn, step.Operator, time.AfterFunc(tunnelIdle, func() { t.close(name) })}
	return name, nil
}

func (w *Worker) tunnel(ctx context.Context, _ string, step workorder.Tunnel) (reply workorder.TunnelReply, err error) {
	b, err := w.background(step.Agent, step.ID)
	if err != nil {
		return reply, err
	}
	if step.Do == workorder.TunnelOpen {
		reply.Conn, err = b.dial(ctx, step)
		return reply, err
	}
	b.tunnels.mu.Lock()
	conn := b.tunnels.open[step.Conn]
	b.tunnels.mu.Unlock()
	if conn == nil || conn.operator != step.Operator {
		return reply, rpc.Errorf(wire.ErrorNotFound, "the connection has been closed")
	}
	conn.expiry.Reset(tunnelIdle)
	switch deadline := time.Now().Add(tunnelPoll); step.Do {
	case workorder.TunnelRead:
		reply.Data = make([]byte, workorder.TunnelBytes)
		_ = conn.SetReadDeadline(deadline) // a closed one fails below
		n, err := conn.Read(reply.Data)
		reply.Data, reply.End = reply.Data[:n], err != nil && !os.IsTimeout(err)
	case workorder.TunnelWrite:
		_ = conn.SetWriteDeadline(deadline)
		_, err = conn.Write(step.Data)
	case workorder.TunnelEnd:
		err = conn.Conn.(interface{ CloseWrite() error }).CloseWrite()
	default:
		b.tunnels.close(step.Conn)
	}
	return reply, err
}
