package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/ledger"
)

const (
	// patienceTicks is how long a dispatcher leaves a backlog to the one that last shipped.
	patienceTicks = 3
	// recountTicks is how often the database is checked for records that it has lost.
	recountTicks = 300
	// Rows of unfinished jobs are kept for their next events, within these bounds. Others are rebuilt.
	maxOpenRows     = 10_000
	maxOpenRowBytes = 2 << 10
)

// shipper copies the record to ClickHouse. Writing a batch twice changes nothing, so neither a
// lost answer nor two dispatchers at once can count a job twice.
type shipper struct {
	*Auditor
	open map[string]*row
	// waited counts the ticks for which the cursor has stayed at revision in another's hands.
	revision       uint64
	waited, ticked int
}

// tick ships all that is new.
func (s *shipper) tick(ctx context.Context) (err error) {
	defer func() {
		if errors.Is(err, ledger.ErrLost) {
			err = nil
		} else if err != nil {
			s.house.ready.Store(false)
		}
	}()
	if s.ticked++; !s.house.ready.Load() || s.ticked%recountTicks == 0 {
		if err := s.house.prepare(ctx); err != nil {
			return err
		}
		if err := s.rewindToLoss(ctx); err != nil {
			return err
		}
		s.house.ready.Store(true)
	}
	shipped, err := s.cursor(ctx, shippedKey)
	if err != nil {
		return err
	}
	bounds, err := s.ledger.Bounds(ctx)
	if err != nil || shipped.Through >= bounds.Last || s.defers(shipped) {
		return err
	}
	for shipped.By = s.instance; shipped.Through < bounds.Last; {
		if err := s.shipNext(ctx, &shipped, bounds.Last); err != nil {
			return err
		}
	}
	return nil
}

// defers reports whether another dispatcher seems to be shipping.
func (s *shipper) defers(shipped cursor) bool {
	if shipped.revision != s.revision {
		s.revision, s.waited = shipped.revision, 0
	}
	s.waited++
	return shipped.By != "" && shipped.By != s.instance && s.waited <= patienceTicks
}

func (s *shipper) shipNext(ctx context.Context, shipped *cursor, through uint64) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var damage problems // what is left of a damaged file is still worth having
	b, err := s.read(ctx, span{ledger.AnySubject, shipped.Through + 1, through, &damage}, batchBytes)
	if err == nil {
		err = s.store(ctx, b, s.open)
	}
	if err != nil {
		return err
	}
	maps.DeleteFunc(s.open, func(_ string, r *row) bool {
		return r.Ended == 1 || r.Backend != "" || len(r.Intent) > maxOpenRowBytes || len(s.open) > maxOpenRows
	})
	return s.advance(ctx, shipped, b.last)
}

// store writes a batch, and a row for each job that it tells of. It continues the rows in known,
// and leaves the new ones there.
func (a *Auditor) store(ctx context.Context, b batch, known map[string]*row) error {
	steps, touched := make([]uint32, len(b.records)), map[uint64]*row{}
	for i, record := range b.records {
		event, err := record.Event()
		if err != nil {
			return err
		}
		if steps[i] = uint32(event.Step); event.Step == 0 {
			continue
		}
		r := known[record.Subject]
		if !r.follows(event) {
			if r, err = a.rowBefore(ctx, event); err != nil {
				return err
			}
		}
		if r != nil {
			r.add(event)
			known[record.Subject], touched[r.Seq] = r, r
		}
	}
	rows := slices.SortedFunc(maps.Values(touched), func(a, b *row) int { return cmp.Compare(a.Seq, b.Seq) })
	var inserts errgroup.Group
	inserts.Go(func() error {
		return a.house.insert(ctx, "records (seq, time, subject, data, step)", len(b.records), func(i int) []any {
			r := &b.records[i]
			return into(r.Seq, r.Time, r.Subject, r.Data, steps[i])
		})
	})
	inserts.Go(func() error { return a.house.insertRows(ctx, rows) })
	if err := inserts.Wait(); err != nil {
		return fmt.Errorf("write to ClickHouse: %w", err)
	}
	return nil
}

func (h *house) insertRows(ctx context.Context, rows []*row) error {
	return h.insert(ctx, bind("job_versions (?)", rowColumns()), len(rows), func(i int) []any { return rows[i].fields() })
}

// rowBefore returns a job's row as it was before event, or nil if the job's beginning is lost.
func (a *Auditor) rowBefore(ctx context.Context, event ledger.Event) (*row, error) {
	if event.Step == 1 {
		return &row{}, nil
	}
	events, err := a.history(ctx, event.Agent, event.ID, event.Revision)
	if err != nil && !errors.Is(err, ledger.ErrUnknown) {
		return nil, err
	}
	if events = upTo(events, event.Revision-1); len(events) == 0 || events[0].Step != 1 {
		return nil, nil
	}
	return fold(events), nil
}

func upTo(events []ledger.Event, seq uint64) []ledger.Event {
	for i, event := range events {
		if event.Revision > seq {
			return events[:i]
		}
	}
	return events
}

// rewindToLoss moves the cursor back if ClickHouse lacks what it was sent. It does not fsync
// inserts, and it may have been replaced or restored.
func (s *shipper) rewindToLoss(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	shipped, err := s.cursor(ctx, shippedKey)
	if err != nil || shipped.Through == 0 {
		return err
	}
	moved, err := s.cursor(ctx, movedKey)
	if err != nil {
		return err
	}
	whole, err := s.house.wholeThrough(ctx, moved.Through+1, shipped.Through)
	if err != nil || whole >= shipped.Through {
		return err
	}
	if whole == moved.Through && moved.By != "" && moved.By == s.archive.id() { // what the archive holds may be lost too
		whole = 0
	}
	s.Log.Warn("ClickHouse lacks records that it was sent; sending them again", "after", whole)
	shipped.By = ""
	return s.advance(ctx, &shipped, whole)
}

// wholeThrough returns a seq up to which no record from first on is absent, nor any job's row.
func (h *house) wholeThrough(ctx context.Context, first, last uint64) (uint64, error) {
	type tally struct{ records, jobs, rows uint64 }
	tallies := map[uint64]tally{}
	var number uint64
	var t tally
	const blocks = " WHERE seq BETWEEN ? AND ? GROUP BY block ORDER BY block"
	text := bind("SELECT intDiv(seq, ?) AS block, uniqExact(toUInt16(seq)), uniqExactIf(toUInt16(seq), step = 1) FROM records"+blocks, seqBlock, first, last)
	err := h.query(ctx, text, into(&number, &t.records, &t.jobs), func() error {
		tallies[number] = t
		return nil
	})
	if err != nil {
		return 0, err
	}
	text = bind("SELECT intDiv(seq, ?) AS block, uniqExact(toUInt16(seq)) FROM job_versions"+blocks, seqBlock, first, last)
	err = h.query(ctx, text, into(&number, &t.rows), func() error {
		tallies[number] = tally{tallies[number].records, tallies[number].jobs, t.rows}
		return nil
	})
	for from := first; from <= last; {
		through, t := min(from|(seqBlock-1), last), tallies[from/seqBlock]
		if t.records < through-from+1 || t.rows < t.jobs {
			return from - 1, err
		}
		from = through + 1
	}
	return last, err
}
