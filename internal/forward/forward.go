// Package forward passes an operator's local connections to a port of a background job.
package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/workorder"
)

const closeTimeout = time.Second

// Route says where connections lead.
type Route struct {
	API  ops.Client
	Job  ops.Job
	Port int
	// AllowTLS lets through the connections that otherwise end with [ErrTLS].
	AllowTLS bool
	// Report is told of each connection that could not be made, or was refused.
	Report func(error)
}

// Listen opens a port, or with 0 a free one, on each address that localhost stands for.
func Listen(port int) ([]*net.TCPListener, error) {
	v4, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, err
	}
	v6, err := net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback, Port: v4.Addr().(*net.TCPAddr).Port})
	switch {
	case err == nil:
		return []*net.TCPListener{v4, v6}, nil
	case errors.Is(err, syscall.EADDRINUSE): // a browser would find that server first
		v4.Close()
		return nil, err
	}
	return []*net.TCPListener{v4}, nil
}

// Serve closes the listeners and returns once ctx has ended.
func (route Route) Serve(ctx context.Context, listeners []*net.TCPListener) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	for _, listener := range listeners {
		context.AfterFunc(ctx, func() { listener.Close() })
		tasks.Go(func() {
			for {
				local, err := listener.AcceptTCP()
				if err != nil {
					return
				}
				tasks.Go(func() { route.pass(ctx, local) })
			}
		})
	}
}

func (route Route) pass(ctx context.Context, local *net.TCPConn) {
	defer local.Close()
	r := remote{route, workorder.Tunnel{Agent: route.Job.Agent, ID: route.Job.ID, Port: route.Port}}
	opened, err := r.step(ctx, workorder.TunnelOpen, nil)
	if r.tunnel.Conn = opened.Conn; err == nil {
		r.join(ctx, local)
	} else if ctx.Err() == nil {
		route.Report(err)
	}
}

// remote is a connection's end inside the job.
type remote struct {
	Route
	tunnel workorder.Tunnel
}

func (r remote) step(ctx context.Context, do workorder.TunnelStep, data []byte) (workorder.TunnelReply, error) {
	r.tunnel.Do, r.tunnel.Data = do, data
	return r.API.Call(ctx, ops.Tunnel, r.tunnel)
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
	guard := guard{allowTLS: r.AllowTLS}
	for data := make([]byte, workorder.TunnelBytes); ; {
		n, err := local.Read(data)
		if errors.Is(err, io.EOF) {
			_, _ = r.step(ctx, workorder.TunnelEnd, nil) // the job may have closed first
			return nil
		}
		if err != nil {
			return err
		}
		if err := guard.clean(data[:n]); err != nil {
			r.Report(err)
			return err
		}
		if _, err := r.step(ctx, workorder.TunnelWrite, data[:n]); err != nil {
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
