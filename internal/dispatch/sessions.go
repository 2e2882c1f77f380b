package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/session"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

const (
	// maxSessions bounds one agent's sessions, archived ones included.
	maxSessions = 100_000
	// They are counted once in recountEvery new ones or, at the limit, once in recountRest.
	recountEvery = 1000
	recountRest  = 10 * time.Second
)

func (d *Dispatcher) resolveSession(agent, text string) (id, name string) {
	return session.Resolve(d.registry.Key, agent, text)
}

// tick is how closely the use and idleness of sessions are followed.
func (d *Dispatcher) tick() time.Duration {
	return min(time.Minute, time.Duration(d.Config.Sessions.Idle)/4)
}

func (d *Dispatcher) sweepSessions() {
	limits := d.Config.Sessions
	sweeper := session.Sweeper{Store: d.sessions, Idle: time.Duration(limits.Idle), Retention: time.Duration(limits.Retention)}
	for ticks := time.Tick(d.tick()); ; {
		select {
		case <-d.ctx.Done():
			return
		case <-ticks:
		}
		if err := sweeper.Sweep(d.ctx); err != nil && d.ctx.Err() == nil {
			d.Log.Warn("cannot archive idle sessions", "error", err)
		}
		d.trimLineups(d.ctx)
	}
}

// touch counts a session as used, with a write only now and then.
func (d *Dispatcher) touch(ctx context.Context, r session.Record) (session.Record, error) {
	if !r.Archived && time.Since(r.Used) < d.tick() {
		return r, nil
	}
	return d.sessions.Use(ctx, r.Agent, r.ID, func(*session.Record) error { return nil })
}

// openSession returns the session that text names, and makes one for a new alias or for no text,
// unless veto fails.
func (d *Dispatcher) openSession(ctx context.Context, agent, text string, veto func() error) (session.Record, error) {
	id, name := d.resolveSession(agent, cmp.Or(text, session.NewID()))
	for {
		r, err := d.sessions.Get(ctx, agent, id)
		if err == nil {
			return d.touch(ctx, r)
		}
		if !errors.Is(err, session.ErrUnknown) || text == id {
			return r, err
		}
		if err := veto(); err != nil {
			return r, err
		}
		if err := d.sessionCounts.admit(ctx, d.sessions, agent); err != nil {
			return r, err
		}
		r = session.New(agent, id, name)
		if err := d.sessions.Put(ctx, &r); !errors.Is(err, session.ErrMoved) {
			return r, err
		}
	}
}

// sessionCounts holds each agent near [maxSessions].
type sessionCounts struct {
	mu     sync.Mutex
	agents map[string]sessionCount
}

type sessionCount struct {
	counted, since int
	at             time.Time
}

func (c *sessionCounts) admit(ctx context.Context, store *session.Store, agent string) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := c.agents[agent]
	full := func() bool { return count.counted+count.since >= maxSessions }
	if count.at.IsZero() || count.since >= recountEvery || full() && time.Since(count.at) > recountRest {
		count = sessionCount{at: time.Now()}
		if count.counted, err = store.Count(ctx, agent); err != nil {
			return err
		}
	}
	if full() {
		err = refuse(wire.StatusDenied, "agent %s has %d sessions, which is the limit; close some, or use one again", agent, maxSessions)
	} else {
		count.since++
	}
	if c.agents == nil {
		c.agents = map[string]sessionCount{}
	}
	c.agents[agent] = count
	return err
}

// joinSession gives a job its session, unless it must wait for the job that is returned.
func (d *Dispatcher) joinSession(ctx context.Context, s *submission, job *ledger.Event) (ahead ledger.Event, err error) {
	if s.sessionName == "" {
		return ahead, nil
	}
	if s.intent.Session != "" {
		if ahead, err = d.ahead(ctx, s.agent, job.Session, s.sequence, s.id); err != nil || ahead.ID != "" {
			return ahead, err
		}
	}
	// A repeat must not bring back a session that has been closed since.
	r, err := d.openSession(ctx, s.agent, s.sessionName, func() error { return d.checkUntaken(ctx, *job) })
	if errors.Is(err, session.ErrUnknown) {
		return ahead, refuse(wire.StatusInvalid, "%s", noSession(s.agent, s.sessionName))
	} else if errors.Is(err, ledger.ErrNewer) {
		return ahead, refuse(wire.StatusFailed, "%v", err)
	}
	if job.SessionName = r.Name; err == nil {
		s.visit(&r, &job.Job)
	}
	return ahead, err
}

// visit gives a job its session's record and, if it runs in the session's shell, that too.
func (s *submission) visit(r *session.Record, job *ledger.Job) {
	if s.visited = r; s.intent.Session != "" {
		job.Home, s.session = r.Home(), r
	}
}

func noSession(agent, text string) string {
	return fmt.Sprintf("agent %s has no session %s: it has been closed, or has expired; open a new one", agent, text)
}

// wait leaves a job unjudged until the one ahead of it in its session is out of the way.
func (d *Dispatcher) wait(ctx context.Context, event *ledger.Event, ahead ledger.Event, s *submission) error {
	if limit := d.Config.Dispatcher.QueueTimeout; event.Step > 0 && time.Since(event.Since) > time.Duration(limit) {
		return d.end(ctx, event, wire.StatusExpired, fmt.Sprintf("earlier jobs of its session did not end within %s; nothing ran", limit))
	}
	if event.Step == 0 {
		message := fmt.Sprintf("waiting for job %s, which comes before it in its session", ahead.ID)
		if ahead.Status == wire.StatusAwaitingApproval {
			message += " and awaits approval; cancel that job to go on without it"
		}
		*event = event.Enter(ledger.Waiting, wire.StatusQueued, message)
		event.Behind = ahead.ID
		if err := d.record(ctx, event); err != nil {
			return err
		}
	}
	d.tasks.Go(func() { d.wakeAfter(ahead, s.receipt) })
	return nil
}

// placed returns the intent as it bears on where the job goes.
func (s *submission) placed() (wire.Intent, error) {
	in := s.intent
	if s.visited == nil || in.Action == wire.ActionUndo {
		return in, nil
	}
	if own := s.visited.Workspace; in.Workspace != "" && in.Workspace != own && (own != "" || s.visited.Worker != "") {
		return in, refuse(wire.StatusInvalid, "session %s belongs to %s; use another session for workspace %s",
			s.sessionName, cmp.Or(own, "a scratch folder"), in.Workspace)
	}
	in.Workspace = cmp.Or(in.Workspace, s.visited.Workspace)
	return in, nil
}

// shell returns what the job starts with, or nil if that is nothing.
func (s *submission) shell() *ledger.Shell {
	if s.session == nil || reflect.ValueOf(s.session.Shell).IsZero() {
		return nil
	}
	return &s.session.Shell
}

// describeShell tells an approver what a command meets beside its own text.
func describeShell(shell *ledger.Shell) string {
	const shownBytes = 200
	if shell == nil {
		return ""
	}
	var facts []string
	if shell.Dir != "" {
		facts = append(facts, "the directory "+shell.Dir)
	}
	env := session.Exports(*shell)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		facts = append(facts, fmt.Sprintf("%s=%q", name, textsafe.Shorten(env[name], shownBytes)))
	}
	if facts == nil {
		return ""
	}
	return " Its session has " + strings.Join(facts, ", ") + "."
}

// bindSession ties a session to the workspace and worker of its first command, since that is
// where its files will be.
func (d *Dispatcher) bindSession(ctx context.Context, s *submission, job *ledger.Job) error {
	if s.session == nil || s.session.Worker != "" || s.intent.Action == wire.ActionUndo {
		return nil
	}
	if job.Worker == "" {
		worker, _ := d.pick(*job, s.intent.Target)
		job.Worker = worker.Name
	}
	r, err := d.sessions.Use(ctx, s.agent, job.Session, func(r *session.Record) error {
		r.Worker, r.Workspace = job.Worker, job.Workspace
		return nil
	})
	s.session = &r
	return err
}

// carry gives a session what an ended job left it. It may be repeated.
func (d *Dispatcher) carry(ctx context.Context, event ledger.Event) error {
	left := event.Status == wire.StatusCompleted || event.Status == wire.StatusInvalid
	if !left || event.Outcome == nil || event.Outcome.Shell == nil {
		return nil
	}
	_, err := d.sessions.Use(ctx, event.Agent, event.Session, func(r *session.Record) error {
		if r.Home() != event.Home || r.Carried >= event.Revision {
			return session.ErrUnknown
		}
		r.Shell, r.Carried = *event.Outcome.Shell, event.Revision
		return nil
	})
	if errors.Is(err, session.ErrUnknown) {
		return nil
	}
	return err
}

// keepSession keeps an unfinished job's session from being archived, and ends the job if the
// session has been closed.
func (d *Dispatcher) keepSession(ctx context.Context, event *ledger.Event, s *submission) error {
	if event.Home == "" || s.session != nil || event.Kind == ledger.Committing {
		return nil
	}
	r, err := d.sessions.Get(ctx, event.Agent, event.Session)
	if errors.Is(err, session.ErrUnknown) || err == nil && r.Home() != event.Home {
		return d.end(ctx, event, wire.StatusCancelled, "its session was closed; nothing was applied")
	}
	if err == nil {
		r, err = d.touch(ctx, r)
	}
	s.session = &r
	return err
}
