package bus

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/wire"
)

// AcceptIntents opens or closes every agent's stream to new intents. What a closed one holds is
// still delivered. It is closed by a size limit that no intent meets, since JetStream enforces
// its other limits on stored messages too.
func (b *Bus) AcceptIntents(ctx context.Context, accept bool) error {
	size := int32(1)
	if accept {
		size = wire.MaxIntentBytes + intakeHeaderCap
	}
	if _, err := Insist(ctx, func(ctx context.Context) (any, error) { return nil, b.limitIntents(ctx, size) }); err != nil {
		return fmt.Errorf("open or close the agents' streams: %w", err)
	}
	return nil
}

func (b *Bus) limitIntents(ctx context.Context, size int32) error {
	streams := b.JS.ListStreams(ctx, jetstream.WithStreamListSubject(wire.IntentSubject("*", "*")))
	var stale []jetstream.StreamConfig
	for stream := range streams.Info() {
		if stream.Config.MaxMsgSize != size {
			stale = append(stale, stream.Config)
		}
	}
	for _, config := range stale {
		config.MaxMsgSize = size
		if _, err := b.JS.UpdateStream(ctx, config); err != nil {
			return err
		}
	}
	return streams.Err()
}
