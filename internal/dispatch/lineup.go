package dispatch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// A session's jobs run in the order of their intents in the agent's stream. Each is judged only
// when those before it have ended, since they may change the directory and variables that it meets.

// lineup is what this dispatcher has learnt of one agent's stream. It can always be read again.
type lineup struct {
	mu sync.Mutex
	// seen is the sequence up to which every intent of a session is listed.
	seen     uint64
	sessions map[string][]entrant
}

type entrant struct {
	sequence uint64
	id       string
}

func (d *Dispatcher) lineup(agent string) *lineup {
	l, known := d.lineups.Load(agent)
	if !known {
		l, _ = d.lineups.LoadOrStore(agent, &lineup{sessions: map[string][]entrant{}})
	}
	return l.(*lineup)
}

func (d *Dispatcher) enterLocked(l *lineup, s *submission) {
	if l.seen = s.sequence; s.sessionName != "" && wire.ValidName(s.id) {
		id, _ := d.resolveSession(s.agent, s.sessionName)
		l.sessions[id] = append(l.sessions[id], entrant{s.sequence, s.id})
	}
}

// enter lists a delivery that comes next, which spares a lone dispatcher all reading.
func (d *Dispatcher) enter(s *submission) {
	l := d.lineup(s.agent)
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.sequence == l.seen+1 {
		d.enterLocked(l, s)
	}
}

// entrants returns a session's intents before a sequence, some of whose jobs may have ended.
func (d *Dispatcher) entrants(ctx context.Context, agent, session string, before uint64) ([]entrant, error) {
	l := d.lineup(agent)
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.seen < before {
		s, err := d.stored(ctx, agent, "*", l.seen+1)
		if errors.Is(err, jetstream.ErrMsgNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
			break
		}
		if err != nil {
			return nil, err
		}
		d.enterLocked(l, s)
	}
	all := l.sessions[session]
	if i := slices.IndexFunc(all, func(e entrant) bool { return e.sequence >= before }); i >= 0 {
		all = all[:i]
	}
	return slices.Clone(all), nil
}

// strike takes the intents that passed picks off one session's list, or with "" off all.
func (l *lineup) strike(session string, passed func(entrant) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	one := func(session string) {
		if l.sessions[session] = slices.DeleteFunc(l.sessions[session], passed); len(l.sessions[session]) == 0 {
			delete(l.sessions, session)
		}
	}
	if session != "" {
		one(session)
		return
	}
	for session := range l.sessions {
		one(session)
	}
}

// trimLineups forgets the intents that have left their streams.
func (d *Dispatcher) trimLineups(ctx context.Context) {
	for agent, l := range d.lineups.Range {
		if intake, err := d.bus.Intake(ctx, agent.(string)); err == nil {
			l.(*lineup).strike("", func(e entrant) bool { return e.sequence < intake.CachedInfo().State.FirstSeq })
		}
	}
}

// holdsUp reports whether later jobs of its session must wait for a job.
func holdsUp(e ledger.Event) bool {
	return e.Step == 0 || e.Kind == ledger.Waiting || e.Home != "" && !e.Status.Final() && !e.Detached
}

// ahead returns the nearest job before a sequence that holds its session up, or one without an
// ID. By then the session has what those that have ended left it.
func (d *Dispatcher) ahead(ctx context.Context, agent, session string, before uint64, self string) (ledger.Event, error) {
	entrants, err := d.entrants(ctx, agent, session, before)
	if err != nil {
		return ledger.Event{}, err
	}
	for _, e := range slices.Backward(entrants) {
		if e.id == self {
			continue
		}
		event, err := d.lookup(ctx, agent, e.id)
		switch {
		case rpc.HasCode(err, wire.ErrorNotFound):
		case err != nil:
			return ledger.Event{}, err
		case event.Intake != e.sequence: // a second intent under that id, which is no job
		case holdsUp(event):
			return event, nil
		default:
			if err := d.carry(ctx, event); err != nil {
				return ledger.Event{}, err
			}
		}
		d.lineup(agent).strike(session, func(other entrant) bool { return other == e })
	}
	return ledger.Event{}, nil
}

// wakeAfter has a waiting intent delivered again as soon as the job ahead is out of its way. It
// gives up when the next review is due, which starts another.
func (d *Dispatcher) wakeAfter(ahead ledger.Event, receipt string) {
	ctx, cancel := context.WithTimeout(d.ctx, bus.ReviewInterval+time.Second)
	defer cancel()
	watch, err := d.watch(ahead.Agent, ahead.ID)
	if err != nil {
		return
	}
	defer watch.close()
	for ; err == nil; _, err = watch.next(ctx) {
		if event, err := d.ledger.Last(ctx, ahead.Agent, ahead.ID); err == nil && !holdsUp(event) {
			_ = d.Conn.Publish(receipt, []byte("-NAK")) // or it waits for its review
			return
		}
	}
}
