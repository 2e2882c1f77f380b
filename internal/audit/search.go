package audit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ledger"
)

// Records can be read only forwards, so a search walks back through windows that grow between these sizes.
const (
	firstWindow = 256
	lastWindow  = 32 << 10
	// ClickHouse's windows start larger, and grow faster and without bound.
	firstIndexedWindow = 16 << 10
	indexedGrowth      = 16
	// candidatesAtOnce bounds the jobs whose events are held at one time.
	candidatesAtOnce = 100
)

// search is one walk from the newest job to older ones, in the order of their first events.
type search struct {
	*Auditor
	query    ledger.Query
	deadline time.Time
	page     ledger.Page
	// next is the seq of the newest record that has not been considered, and 0 once none is left.
	next, began uint64
	// continued is set if the walk began before the end of the record.
	continued bool
	// states holds the jobs whose last event has been met, but not yet their first.
	states map[string]state
}

type state struct {
	brief   ledger.Event
	matches bool
}

// Search returns the newest jobs that match a normalised query. It returns a short page rather
// than run past budget. While ClickHouse is down, it searches what the ledger holds.
func (a *Auditor) Search(ctx context.Context, q ledger.Query, budget time.Duration) (ledger.Page, error) {
	var shipped cursor
	var err error
	if a.house != nil && a.house.ready.Load() {
		shipped, err = a.cursor(ctx, shippedKey)
	}
	bounds, unread := a.ledger.Bounds(ctx)
	if err = errors.Join(err, unread); err != nil {
		return ledger.Page{}, err
	}
	s := search{Auditor: a, query: q, deadline: time.Now().Add(budget), next: bounds.Last, states: map[string]state{}}
	if q.Before > 0 {
		s.next, s.continued = min(s.next, q.Before-1), true
	}
	s.began = s.next
	if err = s.walk(ctx, shipped.Through); err == nil && s.lookUp(ctx) != nil {
		a.house.ready.Store(false) // until the shipper has reached it again
		s.continued = true
		clear(s.states)
	}
	if err == nil {
		err = s.walk(ctx, bounds.First-1)
	}
	if err == nil {
		err = s.walk(ctx, 0)
	}
	if s.next > 0 {
		s.page.Next = s.next + 1
	}
	if err != nil && len(s.page.Jobs) == 0 { // otherwise the next page meets the error
		return ledger.Page{}, err
	}
	return s.page, nil
}

func (s *search) done() bool {
	late := s.next < s.began && time.Now().After(s.deadline) // each page makes some progress
	return s.next == 0 || len(s.page.Jobs) >= s.query.Limit || late
}

// walk reads the records themselves, down to the one after floor.
func (s *search) walk(ctx context.Context, floor uint64) error {
	for size := uint64(firstWindow); s.next > floor && !s.done(); size = min(size*2, lastWindow) {
		from := max(floor+1, s.next-min(s.next, size-1))
		if err := s.window(ctx, from); err != nil {
			return err
		}
	}
	return nil
}

func (s *search) window(ctx context.Context, from uint64) error {
	type step struct {
		state
		subject string
		wanted  bool
	}
	var steps []step
	tooOld := false
	err := s.scan(ctx, records(from, s.next), func(r ledger.Record) error {
		tooOld = tooOld || r.Time.Before(s.query.Since.Add(-clockSlack))
		if agent, _, _ := r.Job(); s.query.Agent != "" && agent != s.query.Agent {
			return nil
		}
		event, err := r.Event()
		if event.Step > 0 {
			steps = append(steps, step{s.stateOf(event), r.Subject, event.Step == 1 && s.query.MatchesFirst(event)})
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, step := range slices.Backward(steps) {
		last, met := s.states[step.subject]
		if !met {
			last = step.state
			s.states[step.subject] = last
		}
		if step.brief.Step > 1 {
			continue
		}
		delete(s.states, step.subject)
		if step.wanted && s.continued && !last.brief.Status.Final() { // its later events came before this walk
			if last, err = s.present(ctx, step.brief); err != nil {
				return err
			}
		}
		if s.take(step.brief.Revision, last, step.wanted) {
			return nil
		}
	}
	if s.next = from - 1; tooOld {
		s.next = 0
	}
	return nil
}

func (s *search) stateOf(last ledger.Event) state {
	return state{last.Brief(), s.query.MatchesLast(last)}
}

// take passes the job that began at seq, and reports whether the page is full.
func (s *search) take(seq uint64, last state, wanted bool) bool {
	if s.next = seq - 1; wanted && last.matches {
		s.page.Jobs = append(s.page.Jobs, last.brief)
	}
	return len(s.page.Jobs) >= s.query.Limit
}

// present returns the state of the job that has this first event.
func (s *search) present(ctx context.Context, first ledger.Event) (state, error) {
	last, err := s.ledger.Last(ctx, first.Agent, first.ID)
	if err == nil && last.Submitted.Equal(first.Submitted) || err != nil && !errors.Is(err, ledger.ErrUnknown) {
		return s.stateOf(last), err
	}
	events, err := s.history(ctx, first.Agent, first.ID, first.Revision)
	if err != nil {
		return state{}, err
	}
	return s.stateOf(events[len(events)-1]), nil
}

// lookUp goes on through ClickHouse. That only narrows the field: the query itself judges each job.
func (s *search) lookUp(ctx context.Context) error {
	if s.house == nil || !s.house.ready.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	for size := uint64(firstIndexedWindow); !s.done(); {
		from := s.next - min(s.next, size) + 1
		seqs, more, err := s.house.candidates(ctx, s.query, from, s.next, min(2*s.query.Limit, candidatesAtOnce))
		if err != nil {
			return err
		}
		if full, err := s.consider(ctx, seqs); err != nil || full {
			return err
		}
		if !more {
			s.next, size = from-1, size*indexedGrowth
		}
	}
	return nil
}

// consider judges the jobs that began at seqs, and reports whether the page is full.
func (s *search) consider(ctx context.Context, seqs []uint64) (bool, error) {
	ends, err := s.house.ends(ctx, seqs)
	if err != nil {
		return false, err
	}
	for _, seq := range seqs {
		first, last := ends[seq][0], s.stateOf(ends[seq][1])
		wanted := first.Step == 1 && s.query.MatchesFirst(first)
		if wanted && !last.brief.Status.Final() {
			if last, err = s.present(ctx, first); err != nil {
				return false, err
			}
		}
		if s.take(seq, last, wanted) {
			return true, nil
		}
	}
	return false, nil
}

// candidates returns the first seqs of jobs that may match, newest first, and whether there may be more.
func (h *house) candidates(ctx context.Context, q ledger.Query, from, through uint64, limit int) (seqs []uint64, more bool, err error) {
	var fixed, final conditions
	fixed.add(true, "seq BETWEEN ? AND ?", from, through)
	fixed.addSpan(q.Agent, q.Since, q.Until)
	fixed.add(q.TraceID != "", "trace_id = ?", q.TraceID)
	fixed.add(q.Session != "", "(session = ? OR session_name = ?)", q.Session, q.Session)
	fixed.add(q.Command != "", "positionCaseInsensitive(command, ?) > 0", q.Command)
	final.add(q.Status != "", "status = ?", string(q.Status))
	final.add(q.Workspace != "", "workspace = ?", q.Workspace)
	final.add(q.Rule != "", "has(rules, ?)", q.Rule)
	final.add(q.Host != "", "(has(hosts_asked, ?) OR has(hosts_reached, ?) OR has(hosts_refused, ?))", q.Host, q.Host, q.Host)
	final.add(q.Change != "", "has(change_kinds, ?)", string(q.Change))
	final.add(q.Path != "", "arrayExists(path -> path IN (?) OR position(path, ?) = 1, change_paths)", pathsThatCover(q.Path), q.Path+"/")
	// A job that had not ended when it was shipped may have come to match since.
	fixed.add(final != nil, "(ended = 0 OR ?)", final)
	var seq uint64
	err = h.query(ctx, bind("SELECT seq FROM job_versions WHERE ? ORDER BY seq DESC LIMIT ?", fixed, limit), into(&seq), func() error {
		seqs = append(seqs, seq)
		return nil
	})
	more = len(seqs) == limit
	return slices.Compact(seqs), more, err
}

// pathsThatCover returns a path, and the entries of a condensed list that stand for it.
func pathsThatCover(path string) []string {
	const deepest = 64 // bounds the text of the query
	paths := []string{path, ledger.Many}
	for i, c := range []byte(path) {
		if c == '/' && len(paths) < deepest {
			paths = append(paths, path[:i+1]+ledger.Many)
		}
	}
	return paths
}

// ends returns the first event, and the last that has been shipped, of the jobs that began at seqs.
func (h *house) ends(ctx context.Context, seqs []uint64) (map[uint64][2]ledger.Event, error) {
	if len(seqs) == 0 {
		return nil, nil
	}
	lasts, wanted := map[uint64]uint64{}, slices.Clone(seqs)
	var first, last uint64
	err := h.query(ctx, bind("SELECT seq, max(last_seq) FROM job_versions WHERE seq IN (?) GROUP BY seq ORDER BY seq", seqs), into(&first, &last), func() error {
		lasts[first], wanted = last, append(wanted, last)
		return nil
	})
	if err != nil {
		return nil, err
	}
	events := map[uint64]ledger.Event{}
	err = h.records(ctx, bind("seq IN (?)", wanted), func(r ledger.Record) (err error) {
		events[r.Seq], err = r.Event()
		return err
	})
	ends := map[uint64][2]ledger.Event{}
	for first, last := range lasts {
		ends[first] = [2]ledger.Event{events[first], events[last]}
	}
	return ends, err
}
