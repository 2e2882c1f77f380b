package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
)

// formatVersion is the newest event format that this code reads, and the one that it writes.
const formatVersion = 1

const (
	attemptTimeout = 3 * time.Second
	// The pause between attempts doubles from the first to the longest.
	firstPause   = 2 * time.Millisecond
	longestPause = 200 * time.Millisecond
	// maxRefusals in a row, with no winner to be found, mean that the job's events have left the ledger.
	maxRefusals = 100
)

var (
	// ErrLost means that another writer took the job's next step first.
	ErrLost = errors.New("the job has moved on")
	// ErrUnknown means that the ledger has no such job.
	ErrUnknown = errors.New("no such job")
	// ErrNewer means that a record has a format which this code does not know.
	ErrNewer = errors.New("it is from a newer Sluice; upgrade this one")
)

// CheckFormat gives [ErrNewer] for a version of an event or operation that this code does not know.
func CheckFormat(version int) error {
	if version > formatVersion {
		return fmt.Errorf("it has format %d: %w", version, ErrNewer)
	}
	return nil
}

// Ledger reads and appends events. It is safe for concurrent use.
type Ledger struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// New returns the ledger on a bus.
func New(b *bus.Bus) *Ledger { return &Ledger{js: b.JS, stream: b.Ledger} }

const jobPrefix = "sluice.ledger.job."

// JobSubject is where a job's events are stored.
func JobSubject(agent, id string) string { return jobPrefix + agent + "." + id }

// Append stores an event from [Event.Next] and sets its Revision. It keeps trying until the event
// is stored, it has lost ([ErrLost]) or ctx ends, in which case the event may yet be stored.
func (l *Ledger) Append(ctx context.Context, event *Event) error {
	if !event.Kind.follows(event.previous) {
		return fmt.Errorf("job %s cannot go from %q to %q", event.ID, event.previous, event.Kind)
	}
	if err := CheckFormat(event.Version); err != nil { // writing it would drop what this code does not know
		return fmt.Errorf("job %s: %w", event.ID, err)
	}
	event.Version, event.Nonce = formatVersion, rand.Text()[:12]
	data, err := json.Marshal(event, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	for pause, refusals := firstPause, 0; ; pause = min(2*pause, longestPause) {
		err := l.attempt(ctx, event, data)
		switch {
		case err == nil || errors.Is(err, ErrLost):
			return err
		case errors.Is(err, ErrNewer):
			return errors.Join(ErrLost, err)
		case !bus.LostRace(err):
			refusals = 0
		case refusals == maxRefusals:
			return ErrLost
		default:
			refusals++
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("write the ledger: %w", err)
		case <-time.After(pause):
		}
	}
}

// attempt publishes once. A refusal alone proves nothing: it may be for this very event, whose ack
// was lost, for a write that the cluster will never commit, or from a leader that has been deposed.
// Only the stored winner does.
func (l *Ledger) attempt(ctx context.Context, event *Event, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	subject := JobSubject(event.Agent, event.ID)
	ack, refusal := l.js.Publish(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(event.Revision))
	if refusal == nil {
		event.Revision = ack.Sequence
		return nil
	}
	if !bus.LostRace(refusal) {
		return refusal
	}
	winner, err := l.next(ctx, subject, event.Revision+1)
	switch {
	case errors.Is(err, ErrUnknown):
		return refusal
	case err != nil:
		return err
	case winner.Nonce != event.Nonce:
		return ErrLost
	}
	event.Revision = winner.Revision
	return nil
}

func (l *Ledger) next(ctx context.Context, subject string, from uint64) (Event, error) {
	return decode(bus.Next(ctx, l.stream, subject, from))
}

// Last returns a job's state, or [ErrUnknown].
func (l *Ledger) Last(ctx context.Context, agent, id string) (Event, error) {
	return decode(bus.Last(ctx, l.stream, JobSubject(agent, id)))
}

// History returns those of a job's events that the ledger still holds, in order and without HostOutput, or [ErrUnknown].
func (l *Ledger) History(ctx context.Context, agent, id string) ([]Event, error) {
	var events []Event
	for from := uint64(1); ; {
		event, err := l.next(ctx, JobSubject(agent, id), from)
		if errors.Is(err, ErrUnknown) && len(events) > 0 {
			return events, nil
		}
		if err != nil {
			return nil, err
		}
		event.HostOutput = nil
		events, from = append(events, event), event.Revision+1
	}
}

// FirstAppliedAfter returns the next job of the same agent that changed the same workspace.
func (l *Ledger) FirstAppliedAfter(ctx context.Context, job Event) (Event, error) {
	for from := job.Revision + 1; ; {
		event, err := l.next(ctx, JobSubject(job.Agent, "*"), from)
		if err != nil || event.Applied() && event.Workspace == job.Workspace {
			return event, err
		}
		from = event.Revision + 1
	}
}

func decode(msg *jetstream.RawStreamMsg, err error) (Event, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return Event{}, ErrUnknown
	}
	if err != nil {
		return Event{}, fmt.Errorf("read the ledger: %w", err)
	}
	return decodeEvent(msg.Data, msg.Sequence)
}

func decodeEvent(data []byte, revision uint64) (Event, error) {
	event := Event{Revision: revision}
	err := json.Unmarshal(data, &event)
	if err = cmp.Or(CheckFormat(event.Version), err); err != nil {
		return Event{}, fmt.Errorf("ledger event %d: %w", revision, err)
	}
	return event, nil
}
