package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ledger"
)

// graceShare is the part of audit.keep by which records may outstay it, so that they leave in
// bulk: once a day by default.
const graceShare = 30

// move takes old records out of the ledger, once they are sealed and stored elsewhere. The order
// is store, advance the cursor, purge, and each step can be repeated.
func (a *Auditor) move(ctx context.Context) error {
	moved, err := a.cursor(ctx, movedKey)
	if err != nil {
		return err
	}
	keep := a.Config.Keep.Std()
	oldest, err := a.age(ctx, moved.Through+1)
	if err != nil {
		return err
	}
	due := oldest > keep+keep/graceShare || oldest > keep && a.Status().Full
	for more := true; more; {
		if more = due; due {
			if more, err = a.moveNext(ctx, &moved, time.Now().Add(-keep)); errors.Is(err, ledger.ErrLost) {
				return nil
			}
		}
		if err = errors.Join(err, a.purge(ctx, moved.Through)); err != nil {
			return err
		}
	}
	return nil
}

// moveNext stores one batch of records from before cutoff, and reports whether more may be due.
func (a *Auditor) moveNext(ctx context.Context, moved *cursor, cutoff time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	sealed, err := a.lastCheckpoint(ctx)
	through := sealed.Last
	if err == nil && a.house != nil {
		var shipped cursor
		shipped, err = a.cursor(ctx, shippedKey)
		through = min(through, shipped.Through)
	}
	if err != nil || through <= moved.Through {
		return false, err
	}
	b, err := a.read(ctx, records(moved.Through+1, through), batchBytes)
	if err != nil {
		return false, err
	}
	// A record's time is rounded down.
	young := slices.IndexFunc(b.records, func(r ledger.Record) bool { return r.Time.Add(time.Second).After(cutoff) })
	if young == 0 {
		return false, nil
	}
	if young > 0 {
		b.last, b.records = b.records[young].Seq-1, b.records[:young]
	}
	if a.house != nil {
		err = a.confirm(ctx, b)
	} else {
		err = a.file(ctx, moved, b)
	}
	if err != nil {
		return false, err
	}
	next := *moved
	if err := a.advance(ctx, &next, b.last); err != nil {
		return false, err
	}
	*moved = next
	return young < 0, nil
}

// confirm reads a batch back from ClickHouse, which is about to have the only copy, and mends it.
func (a *Auditor) confirm(ctx context.Context, b batch) error {
	var found problems
	if err := a.checkCopy(ctx, b, false, &found); err != nil || len(found) == 0 {
		return err
	}
	a.Log.Warn("ClickHouse's copy differs from the ledger; writing it again", "problems", len(found), "first", found[0].First)
	jobs, err := a.jobsBegunIn(ctx, b)
	if err == nil {
		err = a.store(ctx, b, map[string]*row{})
	}
	if err != nil {
		return err
	}
	var rows []*row // as they stand now, which for some is after the batch
	for _, events := range jobs {
		rows = append(rows, fold(events))
	}
	return a.house.insertRows(ctx, rows)
}

// file writes a batch to the archive. The first dispatcher to do so makes its folder the archive.
func (a *Auditor) file(ctx context.Context, moved *cursor, b batch) error {
	if moved.By == "" {
		if err := ensureRandomFile(a.archive.idPath()); err != nil {
			return err
		}
		claim := *moved
		claim.By = a.archive.id()
		if err := a.advance(ctx, &claim, claim.Through); err != nil {
			return err
		}
		*moved = claim
	}
	if moved.By != a.archive.id() {
		if time.Since(b.oldest()) < 2*a.Config.Keep.Std() && !a.Status().Full {
			return ledger.ErrLost // its owner will see to it
		}
		return a.elsewhere(moved.By)
	}
	if err := a.archive.write(b.first, b.last, b.records); err != nil {
		return fmt.Errorf("write the archive: %w", err)
	}
	return nil
}

func (b batch) oldest() time.Time {
	if len(b.records) == 0 {
		return time.Now()
	}
	return b.records[0].Time
}

// purge drops the ledger's copy of the records up to through, but for the events of open jobs:
// those that have not ended, and those whose intent could be delivered again and taken for new.
func (a *Auditor) purge(ctx context.Context, through uint64) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	bounds, err := a.ledger.Bounds(ctx)
	if err != nil || bounds.First > through {
		return err
	}
	open, err := a.OpenJobs(ctx)
	if err != nil {
		return err
	}
	type holding struct {
		first ledger.Record
		last  uint64
		ended bool
	}
	held := map[string]*holding{}
	err = a.ledger.Scan(ctx, ledger.AnySubject, bounds.First, through, func(r ledger.Record) error {
		event, err := r.Event()
		if held[r.Subject] == nil {
			held[r.Subject] = &holding{first: ledger.Record{Seq: r.Seq, Subject: r.Subject}}
		}
		held[r.Subject].last, held[r.Subject].ended = r.Seq, event.Step == 0 || event.Status.Final()
		return err
	})
	if err != nil {
		return err
	}
	keepFrom := through + 1
	for subject, h := range held {
		if agent, id, _ := h.first.Job(); !h.ended && !open[subject] {
			state, err := a.ledger.Last(ctx, agent, id)
			if err != nil && !errors.Is(err, ledger.ErrUnknown) {
				return err
			}
			h.ended = err != nil || state.Status.Final()
		}
		if !h.ended || open[subject] {
			keepFrom = min(keepFrom, h.first.Seq)
			delete(held, subject)
		}
	}
	if keepFrom > bounds.First {
		if err := a.ledger.Purge(ctx, ledger.AnySubject, keepFrom); err != nil {
			return err
		}
	}
	// What lies behind an open job goes subject by subject, so that one stuck job cannot fill the ledger.
	for subject, h := range held {
		if h.last >= keepFrom {
			if err := a.ledger.Purge(ctx, subject, through+1); err != nil {
				return err
			}
		}
	}
	return nil
}
