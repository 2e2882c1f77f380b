package registry

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Table mirrors the keys under one prefix of a bucket, so that reading costs no round trip.
// It sees its own writes at once, and others' within moments.
type Table[T any] struct {
	bucket  jetstream.KeyValue
	prefix  string
	changed func()

	mu   sync.RWMutex
	rows map[string]row[T]
}

type row[T any] struct {
	value    T
	revision uint64
	deleted  bool
}

// watch loads the table, then keeps it current until ctx ends.
func watch[T any](ctx context.Context, r *Registry, bucket jetstream.KeyValue, prefix string) (*Table[T], error) {
	t := &Table[T]{bucket: bucket, prefix: prefix + ".", changed: r.notify, rows: map[string]row[T]{}}
	reconnected := r.conn.StatusChanged(nats.CONNECTED)
	watcher, err := bucket.Watch(ctx, t.prefix+">")
	if err == nil {
		err = t.load(watcher)
	}
	if err != nil {
		r.conn.RemoveStatusListener(reconnected)
		return nil, fmt.Errorf("watch %s: %w", prefix, err)
	}
	r.watchers.Go(func() {
		defer r.conn.RemoveStatusListener(reconnected)
		for {
			select {
			case entry, open := <-watcher.Updates():
				if !open {
					return
				}
				if entry == nil { // the end of what was stored
					continue
				}
				if err := t.absorb(entry); err != nil {
					r.log.Error("ignored a registry entry", "error", err)
				}
			case <-reconnected:
				// A restarted server has forgotten the watcher, which would take many seconds to find that out.
				if fresh, err := bucket.Watch(ctx, t.prefix+">"); err == nil {
					go discard(watcher)
					watcher = fresh
				}
			}
		}
	})
	return t, nil
}

// discard stops a watcher, which ends only once its updates have been taken.
func discard(watcher jetstream.KeyWatcher) {
	_ = watcher.Stop() // the server may not know it
	for range watcher.Updates() {
	}
}

func (t *Table[T]) load(watcher jetstream.KeyWatcher) error {
	for entry := range watcher.Updates() {
		if entry == nil { // the end of what was stored
			return nil
		}
		if err := t.absorb(entry); err != nil {
			return err
		}
	}
	return errors.New("the connection closed while the registry was being read")
}

func (t *Table[T]) absorb(entry jetstream.KeyValueEntry) error {
	next := row[T]{revision: entry.Revision(), deleted: entry.Operation() != jetstream.KeyValuePut}
	if !next.deleted {
		if err := json.Unmarshal(entry.Value(), &next.value); err != nil {
			return fmt.Errorf("%s: %w", entry.Key(), err)
		}
	}
	t.set(strings.TrimPrefix(entry.Key(), t.prefix), next)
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
	watcher, err := t.bucket.Watch(ctx, t.prefix+">")
	if err != nil {
		return err
	}
	defer watcher.Stop() //nolint:errcheck // the server also drops an unused watcher
	return t.load(watcher)
}

// Fetch is [Table.Get] from the bucket itself.
func (t *Table[T]) Fetch(ctx context.Context, name string) (value T, found bool, err error) {
	entry, err := t.bucket.Get(ctx, t.prefix+name)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return value, false, nil
	}
	if err == nil {
		err = t.absorb(entry)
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
	revision, err := t.bucket.Put(ctx, t.prefix+name, data)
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
