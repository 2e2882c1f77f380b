package ledger

import (
	"context"

	"github.com/sluice/sluice/internal/bus"
)

// NextHostOutput returns a job's first event after a revision that has HostOutput, or [ErrUnknown].
func (l *Ledger) NextHostOutput(ctx context.Context, agent, id string, after uint64) (Event, error) {
	for {
		event, err := decode(bus.Next(ctx, l.stream, JobSubject(agent, id), after+1))
		if err != nil || event.HostOutput != nil {
			return event, err
		}
		after = event.Revision
	}
}
