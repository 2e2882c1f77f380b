package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/wire"
)

// JetStream reads only forwards, so a search walks back through windows that grow between these sizes.
const (
	firstWindow = 256
	lastWindow  = 32 << 10
)

// MaxPage bounds the jobs in one [Page].
const MaxPage = 1000

// Query selects jobs. A zero field selects all.
type Query struct {
	Agent     string      `json:"agent,omitzero"`
	Workspace string      `json:"workspace,omitzero"`
	Status    wire.Status `json:"status,omitzero"`
	// Path is a changed file, or a folder above one, in the workspace. Change says what happened to it.
	Path   string          `json:"path,omitzero"`
	Change wire.ChangeKind `json:"change,omitzero"`
	// Command is text that the command holds, in either case.
	Command string `json:"command,omitzero"`
	// Host is one that the job asked for, reached or was refused.
	Host    string `json:"host,omitzero"`
	Session string `json:"session,omitzero"`
	Rule    string `json:"rule,omitzero"`
	TraceID string `json:"trace_id,omitzero"`
	// Since and Until bound the time of submission.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	Limit int       `json:"limit,omitzero"`
	// Before continues from [Page.Next].
	Before uint64 `json:"before,omitzero"`
}

// Page is some jobs, newest first, each as its last event without output or change list.
type Page struct {
	Jobs []Event `json:"jobs"`
	// Next is zero when there are no older jobs.
	Next uint64 `json:"next,omitzero"`
}

func (q Query) matches(e Event) bool {
	return (q.Status == "" || e.Status == q.Status) && (q.Workspace == "" || e.Workspace == q.Workspace) &&
		!e.Submitted.Before(q.Since) && (q.Until.IsZero() || !e.Submitted.After(q.Until))
}

// Search returns the newest jobs that match. It returns a short page rather than run past budget.
func (l *Ledger) Search(ctx context.Context, q Query, budget time.Duration) (Page, error) {
	var page Page
	first, last, err := l.bounds(ctx)
	if err != nil {
		return page, err
	}
	if q.Before > 0 {
		last = min(last, q.Before-1)
	}
	limit, deadline := min(cmp.Or(q.Limit, MaxPage), MaxPage), time.Now().Add(budget)
	latest := map[[2]string]Event{}
	for size := uint64(firstWindow); last >= first; size = min(size*2, lastWindow) {
		if time.Now().After(deadline) {
			page.Next = last + 1
			break
		}
		from := max(first, last-min(last, size-1))
		window, err := l.briefs(ctx, cmp.Or(q.Agent, "*"), from, last)
		if err != nil {
			return page, err
		}
		for _, event := range slices.Backward(window) {
			key := [2]string{event.Agent, event.ID}
			if _, seen := latest[key]; !seen {
				latest[key] = event
			}
			if event.Step > 1 {
				continue
			}
			if event.Time.Before(q.Since) {
				return page, nil
			}
			state := latest[key]
			delete(latest, key)
			if q.Before > 0 && !state.Status.Final() { // its later events were on an earlier page
				if state, err = l.Last(ctx, event.Agent, event.ID); err != nil {
					return page, err
				}
			}
			if q.matches(state) {
				page.Jobs = append(page.Jobs, state.Brief())
			}
			if len(page.Jobs) >= limit {
				page.Next = event.Revision
				return page, nil
			}
		}
		last = from - 1
	}
	return page, nil
}

// FirstAppliedAfter returns the next job of the same agent that changed the same workspace.
func (l *Ledger) FirstAppliedAfter(ctx context.Context, job Event) (Event, error) {
	for from := job.Revision + 1; ; {
		event, err := decode(l.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(jobSubject(job.Agent, "*"))))
		if err != nil || event.Applied() && event.Workspace == job.Workspace {
			return event, err
		}
		from = event.Revision + 1
	}
}

// Brief returns e without its long texts and lists.
func (e Event) Brief() Event {
	e.Intent = ""
	if e.Outcome != nil {
		outcome := *e.Outcome
		outcome.Stdout, outcome.Stderr, outcome.Changes = "", "", nil
		e.Outcome = &outcome
	}
	return e
}

func (l *Ledger) briefs(ctx context.Context, agent string, from, through uint64) ([]Event, error) {
	var events []Event
	err := l.scan(ctx, jobSubject(agent, "*"), from, through, func(data []byte, revision uint64) error {
		event, err := decodeEvent(data, revision)
		events = append(events, event.Brief())
		return err
	})
	return events, err
}

func (l *Ledger) bounds(ctx context.Context) (first, last uint64, err error) {
	// A fresh handle, since Info on the shared one would race with its readers.
	stream, err := l.js.Stream(ctx, l.stream.CachedInfo().Config.Name)
	if err != nil {
		return 0, 0, err
	}
	state := stream.CachedInfo().State
	return max(state.FirstSeq, 1), state.LastSeq, nil
}

// scan visits the stored messages on subject whose sequence is in [from, through].
func (l *Ledger) scan(ctx context.Context, subject string, from, through uint64, visit func([]byte, uint64) error) error {
	consumer, err := l.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: subject, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return err
	}
	defer l.stream.DeleteConsumer(ctx, consumer.CachedInfo().Name) //nolint:errcheck // it also expires
	if consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(firstWindow))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for expected := uint64(1); ; expected++ {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Stream > through {
			return err
		}
		if meta.Sequence.Consumer != expected {
			return errors.New("the connection dropped part of the ledger; try again")
		}
		if err := visit(msg.Data(), meta.Sequence.Stream); err != nil || meta.NumPending == 0 {
			return err
		}
	}
}
