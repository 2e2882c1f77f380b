package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
)

const (
	// CheckpointSubject is where the hash chain's checkpoints are stored.
	CheckpointSubject = "sluice.ledger.checkpoint"
	// AnySubject selects every record.
	AnySubject = "sluice.ledger.>"
)

// Record is one message of the ledger, as it was stored.
type Record struct {
	Seq uint64
	// Time is by the NATS server's clock, in whole seconds.
	Time    time.Time
	Subject string
	Data    []byte
}

func newRecord(seq uint64, stored time.Time, subject string, data []byte) Record {
	return Record{seq, stored.Truncate(time.Second).UTC(), subject, data}
}

// Job returns the agent and id of the job that the record is an event of, if it is one.
func (r Record) Job() (agent, id string, ok bool) {
	if name, isJob := strings.CutPrefix(r.Subject, jobPrefix); isJob {
		return strings.Cut(name, ".")
	}
	return "", "", false
}

// Event decodes a job's record. One that is not a job's, or is unreadable, gives an event with
// Step 0, so that it stops no reader. The only error is [ErrNewer].
func (r Record) Event() (Event, error) {
	agent, id, isJob := r.Job()
	if !isJob {
		return Event{}, nil
	}
	event, err := decodeEvent(r.Data, r.Seq)
	if errors.Is(err, ErrNewer) {
		return Event{}, err
	}
	if err != nil || event.Agent != agent || event.ID != id || event.Step < 0 {
		return Event{}, nil
	}
	return event, nil
}

// Bounds is what the ledger holds at present.
type Bounds struct {
	First, Last, Bytes uint64
}

// Bounds asks the server.
func (l *Ledger) Bounds(ctx context.Context) (Bounds, error) {
	// A fresh handle, since Info on the shared one would race with its readers.
	stream, err := bus.Insist(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		return l.js.Stream(ctx, l.stream.CachedInfo().Config.Name)
	})
	if err != nil {
		return Bounds{}, fmt.Errorf("read the ledger: %w", err)
	}
	state := stream.CachedInfo().State
	return Bounds{max(state.FirstSeq, 1), state.LastSeq, state.Bytes}, nil
}

// From returns the first record at or after seq, or [ErrUnknown].
func (l *Ledger) From(ctx context.Context, seq uint64) (Record, error) {
	return rawRecord(bus.Next(ctx, l.stream, AnySubject, seq))
}

// LastCheckpoint returns the newest checkpoint, or [ErrUnknown].
func (l *Ledger) LastCheckpoint(ctx context.Context) (Record, error) {
	return rawRecord(bus.Last(ctx, l.stream, CheckpointSubject))
}

func rawRecord(msg *jetstream.RawStreamMsg, err error) (Record, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return Record{}, ErrUnknown
	}
	if err != nil {
		return Record{}, fmt.Errorf("read the ledger: %w", err)
	}
	return newRecord(msg.Sequence, msg.Time, msg.Subject, msg.Data), nil
}

// AppendCheckpoint stores the checkpoint that follows the one at seq previous, or gives [ErrLost].
func (l *Ledger) AppendCheckpoint(ctx context.Context, data []byte, previous uint64) error {
	_, err := bus.Insist(ctx, func(ctx context.Context) (*jetstream.PubAck, error) {
		return l.js.Publish(ctx, CheckpointSubject, data, jetstream.WithExpectLastSequencePerSubject(previous))
	})
	if bus.LostRace(err) {
		return ErrLost
	}
	return err
}

// Purge drops the records on subject that come before seq.
func (l *Ledger) Purge(ctx context.Context, subject string, seq uint64) error {
	if seq <= 1 { // JetStream takes 0 to mean all
		return nil
	}
	options := []jetstream.StreamPurgeOpt{jetstream.WithPurgeSequence(seq)}
	if subject != AnySubject { // with no filter the server drops whole blocks
		options = append(options, jetstream.WithPurgeSubject(subject))
	}
	return l.stream.Purge(ctx, options...)
}
