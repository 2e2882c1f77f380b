// Package bus creates the JetStream streams and buckets that the services share.
package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// WorkerMemory is how long a silent worker stays known.
	WorkerMemory = time.Hour
	// Output frames are kept for replay until either bound is reached. Results stay in the ledger.
	framesMaxAge   = 24 * time.Hour
	framesMaxBytes = 512 << 20
)

// Bus is one service's view of the shared streams.
type Bus struct {
	Conn *nats.Conn
	JS   jetstream.JetStream
	// Ledger holds every job's events, and Frames a copy of what went to reply subjects.
	Ledger, Frames jetstream.Stream
	// Control holds what operators set, and Fleet the workers' heartbeats.
	Control, Fleet jetstream.KeyValue

	replicas int
}

// Open creates whatever is missing, with this many replicas.
func Open(ctx context.Context, conn *nats.Conn, replicas int) (*Bus, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	b := &Bus{Conn: conn, JS: js, replicas: replicas}
	b.Ledger, err = b.stream(ctx, jetstream.StreamConfig{
		Name: "SLUICE_LEDGER", Subjects: []string{"sluice.ledger.>"}, Replicas: replicas,
		Discard: jetstream.DiscardNew, DenyDelete: true,
	})
	if err != nil {
		return nil, err
	}
	b.Frames, err = b.stream(ctx, jetstream.StreamConfig{
		Name: "SLUICE_FRAMES", Subjects: []string{"sluice.replies.*.*"}, NoAck: true,
		MaxAge: framesMaxAge, MaxBytes: framesMaxBytes, PersistMode: jetstream.AsyncPersistMode,
	})
	if err != nil {
		return nil, err
	}
	if b.Control, err = b.bucket(ctx, jetstream.KeyValueConfig{Bucket: "SLUICE_CONTROL"}); err != nil {
		return nil, err
	}
	b.Fleet, err = b.bucket(ctx, jetstream.KeyValueConfig{Bucket: "SLUICE_FLEET", TTL: WorkerMemory})
	return b, err
}

func (b *Bus) stream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := b.JS.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = b.JS.CreateStream(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("open the JetStream stream %s: %w", config.Name, err)
	}
	return stream, nil
}

func (b *Bus) bucket(ctx context.Context, config jetstream.KeyValueConfig) (jetstream.KeyValue, error) {
	config.Replicas = b.replicas
	bucket, err := b.JS.KeyValue(ctx, config.Bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		bucket, err = b.JS.CreateKeyValue(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("open the JetStream bucket %s: %w", config.Bucket, err)
	}
	return bucket, nil
}

// LostRace reports whether a compare-and-set failed because someone else wrote first.
func LostRace(err error) bool {
	const wrongLastSequenceReplicated = 10164
	failure, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (failure.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence ||
		failure.ErrorCode == wrongLastSequenceReplicated)
}
