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
	// noDedupe is the duplicate window of streams that use no message ids. NATS reads every message
	// within that window as it starts.
	noDedupe = 100 * time.Millisecond
	// openTimeout is how long a service that starts waits for a cluster to have a leader.
	openTimeout = time.Minute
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

// Open creates whatever is missing, and gives each stream at least this many replicas.
func Open(ctx context.Context, conn *nats.Conn, replicas int) (*Bus, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	b := &Bus{Conn: conn, JS: js, replicas: replicas}
	b.Ledger, err = b.Stream(ctx, jetstream.StreamConfig{
		Name: "SLUICE_LEDGER", Subjects: []string{"sluice.ledger.>"},
		Discard: jetstream.DiscardNew, DenyDelete: true, Duplicates: noDedupe,
	})
	if err != nil {
		return nil, err
	}
	frames := jetstream.StreamConfig{
		Name: "SLUICE_FRAMES", Subjects: []string{"sluice.replies.*.*"}, NoAck: true,
		MaxAge: framesMaxAge, MaxBytes: framesMaxBytes, Duplicates: noDedupe,
	}
	if replicas <= 1 { // only a single copy can do without fsync
		frames.PersistMode = jetstream.AsyncPersistMode
	}
	if b.Frames, err = b.Stream(ctx, frames); err != nil {
		return nil, err
	}
	if b.Control, err = b.bucket(ctx, jetstream.KeyValueConfig{Bucket: "SLUICE_CONTROL"}); err != nil {
		return nil, err
	}
	b.Fleet, err = b.bucket(ctx, jetstream.KeyValueConfig{Bucket: "SLUICE_FLEET", TTL: WorkerMemory})
	return b, err
}

// Stream creates a stream if it is missing, and adds replicas if it has too few.
func (b *Bus) Stream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Replicas = b.replicas
	stream, err := Insist(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := b.JS.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return b.JS.CreateStream(ctx, config)
		}
		if err != nil || stream.CachedInfo().Config.Replicas >= b.replicas {
			return stream, err
		}
		stored := stream.CachedInfo().Config
		if stored.PersistMode != jetstream.AsyncPersistMode {
			stored.Replicas = b.replicas
			return b.JS.UpdateStream(ctx, stored)
		}
		// JetStream cannot copy such a stream, and what it holds was never promised to last.
		if err := b.JS.DeleteStream(ctx, config.Name); err != nil {
			return nil, err
		}
		return b.JS.CreateStream(ctx, config)
	})
	if err != nil {
		return nil, fmt.Errorf("open the JetStream stream %s with %d replicas: %w", config.Name, b.replicas, err)
	}
	return stream, nil
}

// KeySubject is where a bucket's stream stores a key.
func KeySubject(bucket, key string) string { return "$KV." + bucket + "." + key }

// ChangeSubject is where a key's new value is announced once it is stored. Announcements can be lost.
func ChangeSubject(bucket, key string) string { return "sluice.changes." + bucket + "." + key }

// BucketStream returns the stream that holds a bucket.
func (b *Bus) BucketStream(ctx context.Context, bucket string) (jetstream.Stream, error) {
	return Insist(ctx, func(ctx context.Context) (jetstream.Stream, error) { return b.JS.Stream(ctx, bucketPrefix+bucket) })
}

const bucketPrefix = "KV_"

// bucket makes the stream itself, since the client library's would let a replica that lags answer reads.
func (b *Bus) bucket(ctx context.Context, config jetstream.KeyValueConfig) (jetstream.KeyValue, error) {
	keys := KeySubject(config.Bucket, ">")
	_, err := b.Stream(ctx, jetstream.StreamConfig{
		Name: bucketPrefix + config.Bucket, Subjects: []string{keys}, MaxMsgsPerSubject: 1, MaxAge: config.TTL,
		Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
		RePublish: &jetstream.RePublish{Source: keys, Destination: ChangeSubject(config.Bucket, ">")},
	})
	if err != nil {
		return nil, err
	}
	return Insist(ctx, func(ctx context.Context) (jetstream.KeyValue, error) { return b.JS.KeyValue(ctx, config.Bucket) })
}

// LostRace reports whether a compare-and-set was refused because someone else wrote first or, on a
// cluster, is trying to.
func LostRace(err error) bool {
	const wrongLastSequenceReplicated = 10164
	failure, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (failure.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence ||
		failure.ErrorCode == wrongLastSequenceReplicated)
}
