package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/wire"
)

const (
	// ReviewInterval is how often an unfinished job's intent is delivered again, which makes
	// some dispatcher look at the job.
	ReviewInterval = 4 * time.Second
	// MaxOpenJobs bounds an agent's jobs that are judged and unfinished. Later intents wait.
	MaxOpenJobs = 1000
	// IntakeConsumer is the consumer that all dispatchers share on each agent's stream.
	IntakeConsumer = "dispatchers"

	intakeMaxBytes  = 64 << 20
	intakeHeaderCap = 4 << 10
)

// IntakeName names the stream of an agent's raw intents.
func IntakeName(agent string) string { return "SLUICE_INTENTS_" + agent }

// OpenIntake creates or updates the stream that holds an agent's raw intents until their jobs end.
//
// Each agent has its own, because Nats-Msg-Id and the Nats-Expected headers act on a whole
// stream, and so that one agent's backlog is no other's.
func (b *Bus) OpenIntake(ctx context.Context, agent string, backlog int) (jetstream.Consumer, error) {
	config := jetstream.StreamConfig{
		Name: IntakeName(agent), Subjects: []string{wire.IntentSubject(agent, "*")},
		Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew,
		MaxMsgs: int64(backlog), MaxBytes: intakeMaxBytes, MaxMsgSize: wire.MaxIntentBytes + intakeHeaderCap,
	}
	stream, err := b.Stream(ctx, config)
	if err != nil {
		return nil, err
	}
	if stored := stream.CachedInfo().Config; stored.MaxMsgs != config.MaxMsgs {
		stored.MaxMsgs = config.MaxMsgs
		if stream, err = b.JS.UpdateStream(ctx, stored); err != nil {
			return nil, err
		}
	}
	// The consumer's state is not worth an fsync: a new one delivers all that is left, which is a review.
	return Insist(ctx, func(ctx context.Context) (jetstream.Consumer, error) {
		return stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: IntakeConsumer, AckPolicy: jetstream.AckExplicitPolicy,
			AckWait: ReviewInterval, MaxAckPending: MaxOpenJobs, MemoryStorage: true,
		})
	})
}

// Intake returns an agent's stream of raw intents.
func (b *Bus) Intake(ctx context.Context, agent string) (jetstream.Stream, error) {
	return Insist(ctx, func(ctx context.Context) (jetstream.Stream, error) { return b.JS.Stream(ctx, IntakeName(agent)) })
}
