package bus

import (
	"context"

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
