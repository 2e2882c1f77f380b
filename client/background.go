package client

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// Jobs lists the agent's unfinished jobs or, if session is not empty, those of one session.
func (c *Client) Jobs(ctx context.Context, session string) ([]wire.JobSummary, error) {
	reply, err := c.call[wire.JobsReply](ctx, wire.VerbJobs, wire.SessionRequest{Session: session})
	return reply.Jobs, err
}

// Output returns a page of a job's output as text.
func (c *Client) Output(ctx context.Context, request wire.OutputRequest) (wire.OutputReply, error) {
	ctx, cancel := allowFor(ctx, request.Wait)
	defer cancel()
	return c.call[wire.OutputReply](ctx, wire.VerbOutput, request)
}

// WaitFor waits until a job listens on a port, prints a line or ends.
func (c *Client) WaitFor(ctx context.Context, request wire.WaitRequest) (wire.WaitReply, error) {
	ctx, cancel := allowFor(ctx, max(request.Timeout, wire.DefaultWait))
	defer cancel()
	return c.call[wire.WaitReply](ctx, wire.VerbWait, request)
}

// Input writes to a background job's standard input, and returns the job's present status.
func (c *Client) Input(ctx context.Context, request wire.InputRequest) (wire.Result, error) {
	return c.call[wire.Result](ctx, wire.VerbInput, request)
}

// Signal signals a background job, and returns its present status. [Client.Cancel] stops one.
func (c *Client) Signal(ctx context.Context, id, signal string) (wire.Result, error) {
	return c.call[wire.Result](ctx, wire.VerbSignal, wire.SignalRequest{ID: id, Signal: signal})
}

// allowFor bounds a request that the dispatcher may hold for some seconds.
func allowFor(ctx context.Context, seconds float64) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, rpc.Timeout+time.Duration(min(max(seconds, 0), wire.MaxWait)*float64(time.Second)))
}
