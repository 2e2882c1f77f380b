// Package forward passes an operator's local connections to a port of a background job.
package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/workorder"
)

const closeTimeout = time.Second

// Serve returns when the listener, which must be for TCP, has been closed and ctx has ended. It
// reports each connection that could not be made.
func Serve(ctx context.Context, listener net.Listener, api ops.Client, job ops.Job, port int, report func(error)) {
	var connections sync.WaitGroup
	defer connections.Wait()
	for {
		local, err := listener.Accept()
		if err != nil {
			return
		}
		connections.Go(func() {
			defer local.Close()
			r := remote{api, workorder.Tunnel{Agent: job.Agent, ID: job.ID, Port: port}}
			opened, err := r.step(ctx, workorder.TunnelOpen, nil)
			if r.tunnel.Conn = opened.Conn; err == nil {
				r.join(ctx, local.(*net.TCPConn))
			} else if ctx.Err() == nil {
				report(err)
			}
		})
	}
}

// remote is a connection's end inside the job.
type remote struct {
	api    ops.Client
	tunnel workorder.Tunnel
}

func (r remote) step(ctx context.Context, do workorder.TunnelStep, data []byte) (workorder.TunnelReply, error) {
	r.tunnel.Do, r.tunnel.Data = do, data
	return r.api.Call(ctx, ops.Tunnel, r.tunnel)
}

// join copies both ways. No step is repeated, so a failure resets the connection and never leaves a hole in it.
func (r remote) join(ctx context.Context, local *net.TCPConn) {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	defer context.AfterFunc(ctx, func() {
		_ = local.SetLinger(0)
		local.Close()
	})()
	var copies sync.WaitGroup
	for _, direction := range []func(context.Context, *net.TCPConn) error{r.send, r.receive} {
		copies.Go(func() {
			if direction(ctx, local) != nil {
				fail()
			}
		})
	}
	copies.Wait()
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_, _ = r.step(parting, workorder.TunnelClose, nil) // or the worker finds it idle
}

func (r remote) send(ctx context.Context, local *net.TCPConn) error {
	for data := make([]byte, workorder.TunnelBytes); ; {
		n, err := local.Read(data)
		if errors.Is(err, io.EOF) {
			_, _ = r.step(ctx, workorder.TunnelEnd, nil) // the job may have closed first
			return nil
		}
		if err == nil {
			_, err = r.step(ctx, workorder.TunnelWrite, data[:n])
		}
		if err != nil {
			return err
		}
	}
}

func (r remote) receive(ctx context.Context, local *net.TCPConn) error {
	for {
		reply, err := r.step(ctx, workorder.TunnelRead, nil)
		if err == nil {
			_, err = local.Write(reply.Data)
		}
		if err != nil {
			return err
		}
		if reply.End {
			return local.CloseWrite()
		}
	}
}
