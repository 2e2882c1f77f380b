package session

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/ledger"
)

// Sweeper archives idle sessions and removes old ones. Each write moves a session to the stream's
// end, so only the start needs looking at. Several may work on one store.
type Sweeper struct {
	Store *Store
	// A session is archived after Idle, and removed once it has been archived for Retention.
	Idle, Retention time.Duration

	archived, removed uint64
}

// Sweep does what is due.
func (w *Sweeper) Sweep(ctx context.Context) error {
	return errors.Join(w.walk(ctx, &w.archived, w.Idle, w.archive), w.walk(ctx, &w.removed, w.Retention, w.remove))
}

// walk visits the sessions after a position that have not been written for some time.
func (w *Sweeper) walk(ctx context.Context, position *uint64, age time.Duration, visit func(context.Context, Record) error) error {
	for {
		msg, err := w.Store.stream.GetMsg(ctx, *position+1, jetstream.WithGetMsgSubject(subject("*", "*", stateKind)))
		r, err := decodeRecord(msg, err)
		if errors.Is(err, ErrUnknown) || msg != nil && time.Since(msg.Time) < age {
			return nil
		}
		if err == nil {
			err = visit(ctx, r)
		}
		if err != nil && !errors.Is(err, ErrMoved) && !errors.Is(err, ledger.ErrNewer) {
			return err
		}
		*position = r.revision
	}
}

func (w *Sweeper) archive(ctx context.Context, r Record) error {
	if r.Archived {
		return nil
	}
	r.Archived = true
	if err := w.Store.Put(ctx, &r); err != nil {
		return err
	}
	chat, err := w.Store.Conversation(ctx, r)
	if err == nil && chat.Data != nil {
		_, err = w.Store.PutConversation(ctx, r, chat)
	}
	return err
}

// remove spares a session that has been written since it was read.
func (w *Sweeper) remove(ctx context.Context, r Record) error {
	if !r.Archived {
		return nil
	}
	state := subject(r.Agent, r.ID, stateKind)
	if err := w.Store.stream.Purge(ctx, jetstream.WithPurgeSubject(state), jetstream.WithPurgeSequence(r.revision+1)); err != nil {
		return err
	}
	if _, err := w.Store.Get(ctx, r.Agent, r.ID); !errors.Is(err, ErrUnknown) {
		return err
	}
	return w.Store.stream.Purge(ctx, jetstream.WithPurgeSubject(subject(r.Agent, r.ID, chatKind)))
}
