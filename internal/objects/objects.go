// Package objects keeps agents' large input and output in the NATS object store. An object is a row
// of parts, each stored by itself, so that any dispatcher can take or serve any part.
package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// lifetime outlasts a job's waits for approval and for a worker, as they are by default.
const lifetime = 3 * time.Hour

// Store holds one agent's objects.
type Store struct{ bucket jetstream.ObjectStore }

// Open makes the agent's bucket on first use.
func Open(ctx context.Context, js jetstream.JetStream, agent string, replicas int) (Store, error) {
	config := jetstream.ObjectStoreConfig{Bucket: "SLUICE_" + agent, TTL: lifetime, Replicas: replicas}
	bucket, err := bus.Insist(ctx, func(ctx context.Context) (jetstream.ObjectStore, error) {
		bucket, err := js.ObjectStore(ctx, config.Bucket)
		if errors.Is(err, jetstream.ErrBucketNotFound) {
			return js.CreateObjectStore(ctx, config)
		}
		return bucket, err
	})
	return Store{bucket}, err
}

func key(name string, part int) string { return fmt.Sprint(name, "/", part) }

// Put stores a part.
func (s Store) Put(ctx context.Context, part wire.ObjectPart) error {
	if err := wire.CheckName("object name", part.Object); err != nil {
		return err
	}
	if len(part.Base64) > wire.ObjectPartBytes || part.Part < 0 || part.Part >= wire.MaxObjectBytes/wire.ObjectPartBytes {
		return rpc.Errorf(wire.ErrorBadRequest, "an object has at most %d GiB, in parts of at most %d KiB that count from 0",
			wire.MaxObjectBytes>>30, wire.ObjectPartBytes>>10)
	}
	// A limit on the bucket would have JetStream reserve that much of the disk for each agent.
	status, err := s.bucket.Status(ctx)
	if err != nil {
		return err
	}
	if status.Size() > wire.MaxObjectBytes {
		return rpc.Errorf(wire.ErrorBadRequest, "the agent's objects have reached the limit of %d GiB; discard some", wire.MaxObjectBytes>>30)
	}
	meta := jetstream.ObjectMeta{Name: key(part.Object, part.Part), Opts: &jetstream.ObjectMetaOptions{ChunkSize: wire.ObjectPartBytes}}
	_, err = s.bucket.Put(ctx, meta, bytes.NewReader(part.Base64))
	return err
}

// Get returns a part, or a not-found [wire.Error].
func (s Store) Get(ctx context.Context, name string, part int) ([]byte, error) {
	data, err := bus.Insist(ctx, func(ctx context.Context) ([]byte, error) { return s.bucket.GetBytes(ctx, key(name, part)) })
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		err = rpc.Errorf(wire.ErrorNotFound, "object %.64q has no part %d: it was never stored, or has been used or has expired", name, part)
	}
	return data, err
}

// Read writes a whole object to w.
func (s Store) Read(ctx context.Context, name string, w io.Writer) error {
	return wire.ReadObject(w, func(part int) ([]byte, error) { return s.Get(ctx, name, part) })
}

// Write stores all of r as an object.
func (s Store) Write(ctx context.Context, name string, r io.Reader) error {
	return wire.WriteObject(name, r, func(part wire.ObjectPart) error { return s.Put(ctx, part) })
}

// Remove deletes an object, if there is one. The last part goes first, so a removal that is cut
// short can be repeated.
func (s Store) Remove(ctx context.Context, name string) error {
	parts := 0
	for ; ; parts++ {
		if _, err := s.bucket.GetInfo(ctx, key(name, parts)); errors.Is(err, jetstream.ErrObjectNotFound) {
			break
		} else if err != nil {
			return err
		}
	}
	for part := parts - 1; part >= 0; part-- {
		if err := s.bucket.Delete(ctx, key(name, part)); err != nil {
			return err
		}
	}
	return nil
}
