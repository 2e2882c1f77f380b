package ledger

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"
)

// NextHostOutput returns a job's first event after a revision that has HostOutput, or [ErrUnknown].
func (l *Ledger) NextHostOutput(ctx context.Context, agent, id string, after uint64) (Event, error) {
	for {
		event, err := decode(l.stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(JobSubject(agent, id))))
		if err != nil || event.HostOutput != nil {
			return event, err
		}
		after = event.Revision
	}
}
