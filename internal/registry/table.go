package registry

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
)

const (
	// refreshInterval bounds how long a table misses a change whose announcement was lost.
	refreshInterval = 2 * time.Second
	// operationHeader is set on a bucket's message that removes its key.
	operationHeader = "KV-Operation"
)

// Table mirrors the keys under one prefix of a bucket, so that reading costs no round trip.
// It sees its own writes at once, and others' within moments.
//
// It uses no JetStream watcher, which lives on one server and goes blind when that one stops.
type Table[T any] struct {
	bucket jetstream.KeyValue
	stream jetstream.Stream
	prefix string
	// subject is the prefix as the stream spells it.
	subject string
	changed func()

	mu   sync.RWMutex
	rows map[string]row[T]
	// through is the revision up to which no change has been missed.
	through uint64
}

type row[T any] struct {
	value    T
	revision uint64
	deleted  bool
}

// watch loads the table, then keeps it current until ctx ends.
func watch[T any](ctx context.Context, r *Registry, bucket jetstream.KeyValue, prefix string) (*Table[T], error) {
	stream, err := r.bus.BucketStream(ctx, bucket.Bucket())
	if err != nil {
		return nil, err
	}
	prefix += "."
	t := &Table[T]{
		bucket: bucket, stream: stream, prefix: prefix, subject: bus.KeySubject(bucket.Bucket(), prefix),
		changed: r.notify, rows: map[string]row[T]{},
	}
	changes, err := r.bus.Conn.Subscribe(bus.ChangeSubject(bucket.Bucket(), prefix+">"), func(msg *nats.Msg) {
		revision, _ := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64) // revision 0 changes nothing
		change := &jetstream.RawStreamMsg{Subject: msg.Header.Get(jetstream.SubjectHeader), Sequence: revision, Header: msg.Header, Data: msg.Data}
		if err := t.absorb(change, revision); err != nil {
			r.log.Error("ignored a registry entry", "error", err)
		}
	})
	if err != nil {
		return nil, err
	}
	if err := t.Refresh(ctx); err != nil {
		return nil, errors.Join(err, changes.Unsubscribe())
	}
	reconnected := r.bus.Conn.StatusChanged(nats.CONNECTED)
	r.watchers.Go(func() {
		defer changes.Unsubscribe() //nolint:errcheck // fails only if the connection is gone
		defer r.bus.Conn.RemoveStatusListener(reconnected)
		for ticks := time.Tick(refreshInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-reconnected:
			case <-ticks:
			}
			_ = t.Refresh(ctx) // or the next one does
		}
	})
	return t, nil
}

// absorb takes in a change that is known to be the table's first from revision first on.
func (t *Table[T]) absorb(change *jetstream.RawStreamMsg, first uint64) error {
	name := strings.TrimPrefix(change.Subject, t.subject)
	next := row[T]{revision: change.Sequence, deleted: change.Header.Get(operationHeader) != ""}
	if !next.deleted {
		if err := json.Unmarshal(change.Data, &next.value); err != nil {
			return fmt.Errorf("read the registry's %s%s: %w", t.prefix, name, err)
		}
	}
	t.set(name, next)
	t.mu.Lock()
	defer t.mu.Unlock()
	if first <= t.through+1 {
		t.through = max(t.through, change.Sequence)
	}
	return nil
}

func (t *Table[T]) set(name string, next row[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if next.revision > t.rows[name].revision {
		t.rows[name] = next
		t.changed()
	}
}

// Get returns the mirrored row.
func (t *Table[T]) Get(name string) (T, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	found, ok := t.rows[name]
	return found.value, ok && !found.deleted
}

// All yields the mirrored rows in order of name.
func (t *Table[T]) All() iter.Seq2[string, T] {
	t.mu.RLock()
	names := slices.Sorted(maps.Keys(t.rows))
	t.mu.RUnlock()
	return func(yield func(string, T) bool) {
		for _, name := range names {
			if value, ok := t.Get(name); ok && !yield(name, value) {
				return
			}
		}
	}
}

// Values returns the mirrored rows in order of name.
func (t *Table[T]) Values() []T {
	var values []T
	for _, value := range t.All() {
		values = append(values, value)
	}
	return values
}

// Refresh catches up with the bucket, for when a stale answer would do harm.
func (t *Table[T]) Refresh(ctx context.Context) error {
	t.mu.RLock()
	from := t.through + 1
	t.mu.RUnlock()
	for {
		change, err := bus.Next(ctx, t.stream, t.subject+">", from)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the registry: %w", err)
		}
		if err := t.absorb(change, from); err != nil {
			return err
		}
		from = change.Sequence + 1
	}
}

// Fetch is [Table.Get] from the bucket itself.
func (t *Table[T]) Fetch(ctx context.Context, name string) (value T, found bool, err error) {
	change, err := bus.Last(ctx, t.stream, t.subject+name)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return value, false, nil
	}
	if err == nil {
		err = t.absorb(change, change.Sequence)
	}
	value, found = t.Get(name)
	return value, found, err
}

// Put stores a row.
func (t *Table[T]) Put(ctx context.Context, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	revision, err := bus.Insist(ctx, func(ctx context.Context) (uint64, error) { return t.bucket.Put(ctx, t.prefix+name, data) })
	if err == nil {
		t.set(name, row[T]{value: value, revision: revision})
	}
	return err
}

// Delete removes a row, if there is one.
func (t *Table[T]) Delete(ctx context.Context, name string) error {
	if err := t.bucket.Delete(ctx, t.prefix+name); err != nil {
		return err
	}
	return t.Refresh(ctx)
}
