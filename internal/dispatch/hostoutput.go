package dispatch

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
)

func (d *Dispatcher) hostOutput(ctx context.Context, _ string, q ops.HostOutputQuery) (ops.HostOutputPart, error) {
	if _, err := d.lookup(ctx, q.Agent, q.ID); err != nil {
		return ops.HostOutputPart{}, err
	}
	event, err := d.ledger.NextHostOutput(ctx, q.Agent, q.ID, q.After)
	if errors.Is(err, ledger.ErrUnknown) {
		err = nil
	}
	return ops.HostOutputPart{Frames: event.HostOutput, Position: event.Revision}, err
}
