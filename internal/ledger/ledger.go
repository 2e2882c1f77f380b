package ledger

import (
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
	retryDelay     = 200 * time.Millisecond
)

var (
	// ErrLost means that another writer took the job's next step first.
	ErrLost = errors.New("the job has moved on")
	// ErrUnknown means that the ledger has no such job.
	ErrUnknown = errors.New("no such job")
	// ErrNewer means that a record has a format which this code does not know.
	ErrNewer = errors.New("it is from a newer Sluice; upgrade this one")
)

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
	event.Version, event.Nonce = formatVersion, rand.Text()[:12]
	data, err := json.Marshal(event, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	for unsure := false; ; unsure = true {
		err := l.attempt(ctx, event, data, unsure)
		if err == nil || errors.Is(err, ErrLost) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("write the ledger: %w", err)
		case <-time.After(retryDelay):
		}
	}
}

// attempt publishes once. When unsure, an earlier attempt may have been stored without an ack.
func (l *Ledger) attempt(ctx context.Context, event *Event, data []byte, unsure bool) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	subject := JobSubject(event.Agent, event.ID)
	ack, err := l.js.Publish(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(event.Revision))
	if err == nil {
		event.Revision = ack.Sequence
		return nil
	}
	if !bus.LostRace(err) {
		return err
	}
	if !unsure {
		return ErrLost
	}
	winner, err := decode(l.stream.GetMsg(ctx, event.Revision+1, jetstream.WithGetMsgSubject(subject)))
	if err != nil {
		return err
	}
	if winner.Nonce != event.Nonce {
		return ErrLost
	}
	event.Revision = winner.Revision
	return nil
}

// Last returns a job's state, or [ErrUnknown].
func (l *Ledger) Last(ctx context.Context, agent, id string) (Event, error) {
	return decode(l.stream.GetLastMsgForSubject(ctx, JobSubject(agent, id)))
}

// History returns those of a job's events that the ledger still holds, in order and without HostOutput, or [ErrUnknown].
func (l *Ledger) History(ctx context.Context, agent, id string) ([]Event, error) {
	var events []Event
	for from := uint64(1); ; {
		event, err := decode(l.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(JobSubject(agent, id))))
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
		event, err := decode(l.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(JobSubject(job.Agent, "*"))))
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
	if event.Version > formatVersion {
		return Event{}, fmt.Errorf("ledger event %d has format %d: %w", revision, event.Version, ErrNewer)
	}
	if err != nil {
		return Event{}, fmt.Errorf("ledger event %d: %w", revision, err)
	}
	return event, nil
}
