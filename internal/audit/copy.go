package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/ledger"
)

// checkCopy compares ClickHouse's tables with a batch, which the chain vouches for. With beyond,
// it also looks for rows past the end of the ledger.
func (a *Auditor) checkCopy(ctx context.Context, b batch, beyond bool, found *problems) error {
	if err := a.house.ensure(ctx); err != nil {
		return err
	}
	shipped, err := a.cursor(ctx, shippedKey)
	if err != nil {
		return err
	}
	if err := a.checkRecords(ctx, b, shipped.Through, found); err != nil {
		return err
	}
	if err := a.checkRows(ctx, b, shipped.Through, found); err != nil || !beyond {
		return err
	}
	return a.checkBeyond(ctx, b.last, found)
}

func (a *Auditor) checkRecords(ctx context.Context, b batch, shipped uint64, found *problems) error {
	originals := map[uint64][]ledger.Record{}
	for _, r := range b.records {
		originals[r.Seq] = append(originals[r.Seq], r)
	}
	copied, strangers := map[uint64]bool{}, map[uint64][]string{}
	err := a.house.scan(ctx, records(b.first, b.last), func(r ledger.Record) error {
		if slices.ContainsFunc(originals[r.Seq], func(original ledger.Record) bool { return sameRecord(original, r) }) {
			copied[r.Seq] = true
		} else {
			strangers[r.Seq] = append(strangers[r.Seq], r.Subject)
		}
		return nil
	})
	const where = ", in ClickHouse's table records"
	for seq := b.first; seq <= b.last && err == nil; seq++ {
		others := strangers[seq]
		if lost := originals[seq] != nil && !copied[seq] && seq <= shipped; lost && others != nil {
			found.add(Edited, seq, seq, describe(originals[seq][0].Subject)+where)
			others = others[1:]
		} else if lost {
			found.add(Missing, seq, seq, describe(originals[seq][0].Subject)+where)
		}
		for _, subject := range others {
			found.add(Inserted, seq, seq, describe(subject)+where)
		}
	}
	return err
}

// checkRows checks every version of the row of each job that begins in the batch.
func (a *Auditor) checkRows(ctx context.Context, b batch, shipped uint64, found *problems) error {
	jobs, err := a.jobsBegunIn(ctx, b)
	if err != nil {
		return err
	}
	rowOf := func(agent, id string) string {
		return fmt.Sprintf("the row of job %.64s of agent %.64s, in ClickHouse's table job_versions", id, agent)
	}
	newest := map[uint64]uint64{}
	var r row
	text := bind("SELECT ? FROM job_versions PREWHERE seq BETWEEN ? AND ? ORDER BY seq, last_seq", rowColumns(), b.first, b.last)
	err = a.house.query(ctx, text, r.fields(), func() (err error) {
		events, known := jobs[r.Seq]
		if !known {
			found.add(Inserted, r.Seq, r.Seq, rowOf(r.Agent, r.ID))
			return nil
		}
		if last := events[len(events)-1]; r.LastSeq > last.Revision && !last.Status.Final() { // it has gone on meanwhile
			if events, err = a.history(ctx, last.Agent, last.ID, r.Seq); err != nil {
				return err
			}
		}
		if column := fold(upTo(events, r.LastSeq)).difference(&r); column != "" {
			found.add(Edited, r.Seq, r.Seq, "the column "+column+" of "+rowOf(events[0].Agent, events[0].ID))
		}
		newest[r.Seq], r.ExitCode = r.LastSeq, nil
		return nil
	})
	if err != nil {
		return err
	}
	for _, seq := range slices.Sorted(maps.Keys(jobs)) {
		if due := upTo(jobs[seq], shipped); len(due) > 0 && newest[seq] < due[len(due)-1].Revision {
			found.add(Missing, seq, seq, rowOf(due[0].Agent, due[0].ID))
		}
	}
	return nil
}

// jobsBegunIn returns all the events of each job that begins in the batch, by the seq of its first.
func (a *Auditor) jobsBegunIn(ctx context.Context, b batch) (map[uint64][]ledger.Event, error) {
	jobs, begun := map[uint64][]ledger.Event{}, map[string]uint64{}
	for _, record := range b.records {
		event, err := record.Event()
		if err != nil {
			return nil, err
		}
		if event.Step == 1 {
			begun[record.Subject] = record.Seq
		}
		if seq := begun[record.Subject]; seq > 0 && event.Step > 0 {
			jobs[seq] = append(jobs[seq], event)
		}
	}
	for seq, events := range jobs {
		if last := events[len(events)-1]; !last.Status.Final() {
			all, err := a.history(ctx, last.Agent, last.ID, seq)
			if err == nil && all[0].Revision == seq {
				jobs[seq] = all
			} else if err != nil && !errors.Is(err, ledger.ErrUnknown) {
				return nil, err
			}
		}
	}
	return jobs, nil
}

// checkBeyond finds rows with a seq that the ledger has never given out.
func (a *Auditor) checkBeyond(ctx context.Context, checked uint64, found *problems) error {
	for _, table := range []sql{"records", "job_versions"} {
		var seq uint64
		var seqs []uint64
		text := bind("SELECT DISTINCT seq FROM ? WHERE seq = 0 OR seq > ? ORDER BY seq = 0 DESC, seq DESC LIMIT ?", table, checked, pageProblems)
		err := a.house.query(ctx, text, into(&seq), func() error {
			seqs = append(seqs, seq)
			return nil
		})
		bounds, unread := a.ledger.Bounds(ctx) // asked second, since the ledger grows
		if err = errors.Join(err, unread); err != nil {
			return err
		}
		for _, seq := range slices.Backward(seqs) {
			if seq == 0 || seq > bounds.Last {
				found.add(Inserted, seq, seq, "a row that the ledger never had, in ClickHouse's table "+string(table))
			}
		}
	}
	return nil
}
