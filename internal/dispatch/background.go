package dispatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

func (d *Dispatcher) addBackgroundVerbs(verbs map[string]rpc.Handler) {
	verbs[string(wire.VerbOutput)] = rpc.Typed(d.output)
	verbs[string(wire.VerbWait)] = rpc.Typed(d.waitFor)
	verbs[string(wire.VerbInput)] = rpc.Typed(d.input)
	verbs[string(wire.VerbSignal)] = rpc.Typed(func(ctx context.Context, agent string, r wire.SignalRequest) (wire.Result, error) {
		return d.control(ctx, workorder.Control{Agent: agent, ID: r.ID, Signal: cmp.Or(r.Signal, "?")})
	})
}

// seatBackground holds an agent to its limit of background jobs, across all dispatchers.
func (d *Dispatcher) seatBackground(ctx context.Context, job ledger.Job) error {
	rules, err := d.registry.Policy()
	if err != nil || !job.Background {
		return err
	}
	limit := rules.Limits(job.Agent, job.Role).Background
	if limit == 0 {
		return nil
	}
	seated, err := d.registry.TakeSeat(ctx, job.Agent+".background", job.ID, limit, func(id string, taken time.Time) bool {
		other, err := d.ledger.Last(ctx, job.Agent, id)
		return err == nil && other.Status.Final() || errors.Is(err, ledger.ErrUnknown) && time.Since(taken) > stepTimeout
	})
	if err != nil || seated {
		return err
	}
	return refuse(wire.StatusDenied, "agent %s already has %d background jobs, which is its limit; stop one, then send this again under a new id", job.Agent, limit)
}

// runningBackground returns a job that can be reached into.
func (d *Dispatcher) runningBackground(ctx context.Context, agent, id string) (ledger.Event, error) {
	event, err := d.lookup(ctx, agent, id)
	switch {
	case err != nil:
	case !event.Background:
		err = rpc.Errorf(wire.ErrorBadRequest, `job %s is not a background job; start one with "background": true`, id)
	case event.Status != wire.StatusRunning:
		err = rpc.Errorf(wire.ErrorBadRequest, "job %s is not running: it is %s", id, event.Status)
	}
	return event, err
}

func (d *Dispatcher) control(ctx context.Context, order workorder.Control) (wire.Result, error) {
	event, err := d.runningBackground(ctx, order.Agent, order.ID)
	if err != nil {
		return wire.Result{}, err
	}
	if pause, paused := d.registry.Paused(event.Agent, event.Workspace); paused && order.Signal == "" {
		return wire.Result{}, rpc.Errorf(wire.ErrorUnavailable, "nothing was written: operator %s has paused %s", pause.Operator, pause)
	}
	_, err = ask[bool](ctx, d, event.Worker, workorder.VerbControl, order)
	return event.Result(), err
}

func (d *Dispatcher) input(ctx context.Context, agent string, r wire.InputRequest) (wire.Result, error) {
	data := append(r.Base64, r.Text...)
	switch {
	case r.Text != "" && len(r.Base64) > 0:
		return wire.Result{}, rpc.Errorf(wire.ErrorBadRequest, `give "text" or "base64", not both`)
	case len(data) == 0 && !r.Close:
		return wire.Result{}, rpc.Errorf(wire.ErrorBadRequest, `there is nothing to write; give "text", or "close": true`)
	case len(data) > wire.MaxInputBytes:
		return wire.Result{}, rpc.Errorf(wire.ErrorBadRequest, "one write may have %d KiB", wire.MaxInputBytes>>10)
	case d.redactor.HasMarker(data):
		return wire.Result{}, rpc.Errorf(wire.ErrorBadRequest, "the input holds a marker that Sluice put in place of a secret or of cut output")
	}
	return d.control(ctx, workorder.Control{Agent: agent, ID: r.ID, Input: data, Close: r.Close})
}

// tunnel passes one step of an operator's forwarded connection to the job's worker.
func (d *Dispatcher) tunnel(ctx context.Context, operator string, step workorder.Tunnel) (workorder.TunnelReply, error) {
	event, err := d.runningBackground(ctx, step.Agent, step.ID)
	if err != nil {
		return workorder.TunnelReply{}, err
	}
	step.Operator = operator
	return ask[workorder.TunnelReply](ctx, d, event.Worker, workorder.VerbTunnel, step)
}

// ports lists what a background job listens on.
func (d *Dispatcher) ports(ctx context.Context, _ string, job ops.Job) ([]int, error) {
	event, err := d.runningBackground(ctx, job.Agent, job.ID)
	if err != nil {
		return nil, err
	}
	return ask[[]int](ctx, d, event.Worker, workorder.VerbPorts, workorder.Job{Agent: job.Agent, ID: job.ID})
}
