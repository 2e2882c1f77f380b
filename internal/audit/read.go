package audit

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ledger"
)

// ErrElsewhere means that the archive is in a folder which this dispatcher does not have.
var ErrElsewhere = errors.New("the archive is in another dispatcher's folder")

// errEnough ends a scan early.
var errEnough = errors.New("enough records")

// span selects records by subject and seq.
type span struct {
	subject       string
	from, through uint64
	// damage, if set, collects what is wrong with the archive's files, which is otherwise an error.
	damage *problems
}

func records(from, through uint64) span {
	return span{subject: ledger.AnySubject, from: from, through: through}
}

// scan visits records in order, wherever they are. Visit may return errEnough.
func (a *Auditor) scan(ctx context.Context, s span, visit func(ledger.Record) error) error {
	moved, err := a.cursor(ctx, movedKey)
	if err == nil && s.from <= moved.Through {
		old := s
		old.through = min(s.through, moved.Through)
		err = a.scanMoved(ctx, old, moved.By, visit)
	}
	if next := max(s.from, moved.Through+1); err == nil {
		err = a.ledger.Scan(ctx, s.subject, next, s.through, func(r ledger.Record) error {
			if r.Seq > next && s.subject == ledger.AnySubject { // they may have moved just now
				if err := a.scanJustMoved(ctx, span{s.subject, next, r.Seq - 1, s.damage}, visit); err != nil {
					return err
				}
			}
			next = r.Seq + 1
			return visit(r)
		})
		if err == nil && next <= s.through {
			err = a.scanJustMoved(ctx, span{s.subject, next, s.through, s.damage}, visit)
		}
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (a *Auditor) scanJustMoved(ctx context.Context, s span, visit func(ledger.Record) error) error {
	moved, err := a.cursor(ctx, movedKey)
	if s.through = min(s.through, moved.Through); err != nil || s.from > s.through {
		return err
	}
	return a.scanMoved(ctx, s, moved.By, visit)
}

// scanMoved reads from the archive, and what that lacks from ClickHouse.
func (a *Auditor) scanMoved(ctx context.Context, s span, archiveID string, visit func(ledger.Record) error) error {
	segments, err := a.archive.segments()
	if err != nil {
		return err
	}
	for s.from <= s.through {
		for len(segments) > 0 && segments[0].last < s.from {
			segments = segments[1:]
		}
		part := s
		if len(segments) > 0 && segments[0].first <= s.from {
			part.through = min(s.through, segments[0].last)
			err = segments[0].scan(part, visit)
		} else {
			if len(segments) > 0 {
				part.through = min(s.through, segments[0].first-1)
			}
			if a.house != nil {
				err = a.house.scan(ctx, part, visit)
			} else if archiveID != "" && archiveID != a.archive.id() {
				err = a.elsewhere(archiveID)
			}
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		s.from = part.through + 1
	}
	return nil
}

func (a *Auditor) elsewhere(archiveID string) error {
	return fmt.Errorf("%w; if that is lost for good, start anew by writing %s into %s", ErrElsewhere, archiveID, a.archive.idPath())
}

func (g segment) scan(s span, visit func(ledger.Record) error) error {
	records, damage, err := g.load(s.subject)
	switch {
	case err != nil:
		return err
	case s.damage == nil && damage != nil:
		return fmt.Errorf("%v; `sluice audit verify` says more", damage[0])
	case s.damage != nil && s.from == g.first:
		*s.damage = append(*s.damage, damage...)
	}
	for _, r := range records {
		if r.Seq >= s.from && r.Seq <= s.through && (s.subject == ledger.AnySubject || s.subject == r.Subject) {
			if err := visit(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// batch is all the records there are from first to last.
type batch struct {
	first, last uint64
	records     []ledger.Record
}

// read returns the start of a span, up to batchRecords and about limit bytes.
func (a *Auditor) read(ctx context.Context, s span, limit int) (batch, error) {
	s.through = min(s.through, s.from+batchRecords-1)
	b := batch{first: s.from, last: s.through}
	err := a.scan(ctx, s, func(r ledger.Record) error {
		const overhead = 256
		if limit -= len(r.Data) + overhead; limit < 0 && len(b.records) > 0 && r.Seq > b.records[len(b.records)-1].Seq {
			b.last = r.Seq - 1
			return errEnough
		}
		b.records = append(b.records, r)
		return nil
	})
	return b, err
}

// History returns the events of the newest job with this id, wherever they are, or [ledger.ErrUnknown].
func (a *Auditor) History(ctx context.Context, agent, id string) ([]ledger.Event, error) {
	return a.history(ctx, agent, id, math.MaxUint64)
}

// history returns the events of the last job with this id to have begun by seq. An id can be used
// again once its job has left the ledger.
func (a *Auditor) history(ctx context.Context, agent, id string, seq uint64) ([]ledger.Event, error) {
	recent, err := a.ledger.History(ctx, agent, id)
	if err != nil && !errors.Is(err, ledger.ErrUnknown) {
		return nil, err
	}
	if err == nil && recent[0].Step == 1 && recent[0].Revision <= seq && a.uncut(ctx, recent) {
		return recent, nil
	}
	var events []ledger.Event
	take := func(event ledger.Event) error {
		event.HostOutput = nil
		switch {
		case event.Step == 1 && event.Revision > seq:
			return errEnough
		case event.Step == 1:
			events = []ledger.Event{event}
		case event.Step > 1:
			events = append(events, event)
		}
		return nil
	}
	var read uint64
	err = a.scanJustMoved(ctx, span{subject: ledger.JobSubject(agent, id), from: 1, through: math.MaxUint64}, func(r ledger.Record) error {
		event, err := r.Event()
		read = r.Seq
		return errors.Join(err, take(event))
	})
	for _, event := range recent {
		if err == nil && event.Revision > read {
			err = take(event)
		}
	}
	switch {
	case err != nil && !errors.Is(err, errEnough):
		return nil, err
	case len(events) == 0:
		return nil, ledger.ErrUnknown
	}
	return events, nil
}

// uncut reports whether none of a job's events left the ledger while they were being read.
func (a *Auditor) uncut(ctx context.Context, events []ledger.Event) bool {
	if last := events[len(events)-1]; last.Status.Final() && last.Step == len(events) {
		return true
	}
	first, err := a.ledger.From(ctx, events[0].Revision)
	return err == nil && first.Seq == events[0].Revision
}

// Operations returns the newest of the operators' actions in a query's span of time, newest first.
func (a *Auditor) Operations(ctx context.Context, q ledger.Query) ([]ledger.Operation, error) {
	bounds, err := a.ledger.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	var found []ledger.Operation
	// The ledger comes first, and the rest is read only if that is not enough.
	for _, s := range []span{{from: bounds.First, through: bounds.Last}, {from: 1, through: bounds.First - 1}} {
		var older []ledger.Operation
		reachedSince := false
		s.subject = ledger.OperationSubject
		err := a.scan(ctx, s, func(r ledger.Record) error {
			var op ledger.Operation
			unread := json.Unmarshal(r.Data, &op)
			if err := ledger.CheckFormat(op.Version); err != nil {
				return fmt.Errorf("ledger record %d: %w", r.Seq, err)
			}
			if unread == nil && q.Spans(op.Time) {
				older = append(older, op)
			}
			if q.Limit > 0 && len(older)+len(found) > q.Limit {
				older = older[1:]
			}
			reachedSince = reachedSince || r.Time.Before(q.Since.Add(-clockSlack))
			return nil
		})
		slices.Reverse(older)
		if found = append(found, older...); err != nil || reachedSince || q.Limit > 0 && len(found) == q.Limit {
			return found, err
		}
	}
	return found, nil
}

// clockSlack allows for records whose times are out of order, as when NATS elects another leader.
const clockSlack = time.Minute

// seqAt returns a seq before which every record is older than moment.
func (a *Auditor) seqAt(ctx context.Context, moment time.Time, last uint64) (uint64, error) {
	const near = 64
	low, high := uint64(1), last+1
	for high-low > near {
		middle, older := low+(high-low)/2, false
		err := a.scan(ctx, records(middle, middle+near/2), func(r ledger.Record) error {
			older = r.Time.Before(moment.Add(-clockSlack))
			return errEnough
		})
		if err != nil {
			return 0, err
		}
		if older {
			low = middle
		} else {
			high = middle
		}
	}
	return low, nil
}

// PageQuery asks for the records from one seq to another.
type PageQuery struct {
	From    uint64 `json:"from"`
	Through uint64 `json:"through"`
	// Since, if set, lets the page start later, but not after the first record from then.
	Since time.Time `json:"since,omitzero"`
	// Check also compares ClickHouse's tables with the records.
	Check bool `json:"check,omitzero"`
}

// Page is some records, in order.
type Page struct {
	Lines    []Line    `json:"lines"`
	Problems []Problem `json:"problems"`
	// Next is the seq to go on from, which is past Through on the last page.
	Next uint64 `json:"next"`
}

// Page returns as many records as one reply can hold.
func (a *Auditor) Page(ctx context.Context, q PageQuery) (Page, error) {
	bounds, err := a.ledger.Bounds(ctx)
	if err != nil {
		return Page{}, err
	}
	s := records(max(q.From, 1), min(q.Through, bounds.Last))
	if !q.Since.IsZero() {
		start, err := a.seqAt(ctx, q.Since, s.through)
		if s.from = max(s.from, start); err != nil {
			return Page{}, err
		}
	}
	if s.from > s.through {
		return Page{Next: max(q.Through+1, s.from)}, nil
	}
	var found problems
	s.damage = &found
	b, err := a.read(ctx, s, min(pageBytes, int(a.Bus.Conn.MaxPayload()/2)))
	if err == nil && q.Check && a.house != nil {
		err = a.checkCopy(ctx, b, b.last == s.through, &found)
	}
	page := Page{Problems: found[:min(len(found), pageProblems)], Next: b.last + 1}
	if more := found[len(page.Problems):]; len(more) > 0 {
		page.Problems = append(page.Problems, Problem{more[0].Harm, b.first, b.last, fmt.Sprintf("and %d more problems among them", len(more))})
	}
	for _, r := range b.records {
		page.Lines = append(page.Lines, newLine(r))
	}
	return page, err
}
