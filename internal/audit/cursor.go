package audit

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
)

// The cursors, which every dispatcher shares through the control bucket.
const (
	// shippedKey is how far ClickHouse has the record, and which dispatcher last shipped.
	shippedKey = "audit.shipped"
	// movedKey is how far the record is read from ClickHouse or the archive, and the archive's id.
	movedKey = "audit.moved"
)

type cursor struct {
	Version int    `json:"v"`
	Through uint64 `json:"through"`
	By      string `json:"by,omitzero"`

	key      string
	revision uint64
}

func (a *Auditor) cursor(ctx context.Context, key string) (cursor, error) {
	c := cursor{key: key}
	entry, err := bus.Insist(ctx, func(ctx context.Context) (jetstream.KeyValueEntry, error) { return a.Bus.Control.Get(ctx, key) })
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return c, nil
	}
	if err == nil {
		c.revision, err = entry.Revision(), json.Unmarshal(entry.Value(), &c)
	}
	if c.Version > formatVersion {
		err = ledger.ErrNewer
	}
	if err != nil {
		return c, fmt.Errorf("read %s: %w", key, err)
	}
	return c, nil
}

// advance stores a cursor, or gives [ledger.ErrLost] if another dispatcher has since it was read.
func (a *Auditor) advance(ctx context.Context, c *cursor, through uint64) error {
	c.Version, c.Through = formatVersion, through
	data, err := json.Marshal(c)
	if err == nil {
		c.revision, err = bus.Insist(ctx, func(ctx context.Context) (uint64, error) { return a.Bus.Control.Update(ctx, c.key, data, c.revision) })
	}
	if bus.LostRace(err) {
		return ledger.ErrLost
	}
	return err
}
