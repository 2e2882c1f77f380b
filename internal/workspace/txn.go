//go:build linux

package workspace

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/wire"
	"golang.org/x/sys/unix"
)

// Txn is one job's change set. Every one that is not Empty ends with Finish or Keep.
type Txn struct {
	*record
	w    *Workspace
	name string // of the layer
	// recovered says that an earlier Apply may have stopped part of the way.
	recovered bool

	// life orders Discard against the calls that make the layer a record.
	life sync.Mutex
	// ended says that the transaction was filed in the history, or dropped.
	ended bool

	listOnce sync.Once
	list     []wire.Change
}

var errEnded = errors.New("the transaction has ended")

// Job is the job that the transaction belongs to.
func (t *Txn) Job() Job { return t.job }

// Empty reports whether there is nothing to commit. A job that only moved modification times is
// not empty, though it lists no changes.
func (t *Txn) Empty() bool { return len(t.entries) == 0 }

// Size is the disk space that the new files take up.
func (t *Txn) Size() int64 { return t.weigh(func(e *entry) node { return e.after }) }

func (t *Txn) weigh(side func(*entry) node) int64 {
	var used usage
	for _, e := range t.entries {
		if e.is(moved) {
			used.add(side(e))
		}
	}
	return used.bytes
}

// do runs one stage of a transaction that has something to commit.
func (t *Txn) do(work func(live *tree) error) error {
	if t.Empty() {
		return nil
	}
	t.life.Lock()
	defer t.life.Unlock()
	return t.w.visit(func(live *tree) error {
		if t.w.closed {
			return errors.New("the workspace is closed")
		}
		return work(live)
	})
}

// Hold makes the transaction durable without committing it, for as long as an approval takes.
func (t *Txn) Hold() error {
	return t.do(func(live *tree) error {
		if t.ended || t.state == applied {
			return errEnded
		}
		return t.setAside(live, held)
	})
}

// Keep ends a transaction that will not be applied, and keeps it for Diff. If that fails, as on
// a full disk, the changes are dropped.
func (t *Txn) Keep() error {
	return t.do(func(live *tree) error {
		if t.ended {
			return nil
		}
		if t.state != applied {
			if err := t.setAside(live, kept); errors.Is(err, errBegun) {
				return err
			} else if err != nil {
				t.drop()
				return err
			}
		}
		t.file()
		return nil
	})
}

var errBegun = errors.New("the commit has begun, and can only be completed")

// setAside records a transaction that is not being committed, with both sides of its patch.
func (t *Txn) setAside(live *tree, to state) error {
	if t.state == prepared {
		if begun, err := t.begun(); err != nil || begun {
			return errors.Join(errBegun, err)
		}
	}
	if err := checkSpace(t.dir, "state folder", 0); err != nil && t.state == staged {
		return err
	}
	var flush flusher
	defer flush.drop()
	journal := t.appender()
	if err := t.capture(journal, &flush); err != nil {
		return err
	}
	if to == kept {
		flush.drop() // Diff reads only the journal
	}
	if err := t.captureOld(live, journal); err != nil {
		return err
	}
	wasStaging := t.staging
	t.staging = false
	if err := t.seal(to, journal, &flush); err != nil {
		t.staging = wasStaging
		return err
	}
	return t.w.removeStaging(t.name)
}

// seal writes the journal in a new state, and makes it durable along with what flush holds.
func (t *Txn) seal(to state, journal *appender, flush *flusher) error {
	h, err := journal.finish(t.record)
	if err != nil {
		return err
	}
	const overhead = 16 << 10 // the record's own folders
	h.state, h.disk = to, overhead+max(journal.end(), journalReserve)
	if to == kept {
		h.disk += t.Size()
	} else {
		h.disk += t.weigh(func(e *entry) node { return e.before })
	}
	if t.state != staged {
		// The header must not leave a good manifest for one that is not on disk yet.
		if err := flush.waitWith(t.journal); err != nil {
			return err
		}
	}
	first := t.state == staged
	if err := t.writeHeader(h); err != nil {
		return err
	}
	if first {
		for _, stale := range t.w.openTxns(func(o *Txn) bool { return o != t && o.job == t.job && o.state == held }) {
			stale.drop()
		}
	}
	return flush.waitWith(t.journal)
}

func (t *Txn) writeHeader(h header) error {
	w := t.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if h.state != applied {
		w.seq++
		h.seq, h.time = w.seq, time.Now().UnixNano()
	}
	if err := writeAt(t.journal, h.encode(), 0); err != nil {
		return err
	}
	if t.state == staged {
		w.open = append(w.open, t)
	}
	t.header = h
	return nil
}

// Finish files an applied transaction in the history, once its result is on record. After a
// failure it stays pending.
func (t *Txn) Finish() {
	_ = t.do(func(live *tree) error {
		// Power loss can keep the renames and lose the header that says so.
		if t.recovered && t.complete(live) != nil {
			return nil
		}
		// Were the header lost, a restart would set times again that later jobs have moved.
		if !t.ended && t.state == applied && unix.Fdatasync(t.journal) == nil {
			t.file()
		}
		return nil
	})
}

// file moves the record into the history. It need not be durable: a restart finds it pending.
func (t *Txn) file() {
	w, name := t.w, t.job.String()
	w.mu.Lock()
	defer w.mu.Unlock()
	err := unix.Renameat2(w.layers, t.name, w.records, name, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EEXIST) { // an earlier attempt at the job
		w.throwAwayLocked(w.records, name)
		err = unix.Renameat2(w.layers, t.name, w.records, name, unix.RENAME_NOREPLACE)
	}
	if err == nil {
		w.history.put(item{t.job, t.header})
		t.endLocked()
	}
}

// drop ends the transaction without a record.
func (t *Txn) drop() {
	_ = t.w.removeStaging(t.name) // the next Open tries again
	t.w.mu.Lock()
	var wipe [headerSize]byte
	_ = writeAt(t.journal, wipe[:], 0)
	t.endLocked()
	t.w.mu.Unlock()
	_ = removeAll(t.w.layers, t.name)
}

func (t *Txn) endLocked() {
	t.w.open = slices.DeleteFunc(t.w.open, func(o *Txn) bool { return o == t })
	t.ended = true
	t.close()
}

// abandon ends the transaction if it never became a record, and reports whether that was so.
func (t *Txn) abandon() bool {
	t.life.Lock()
	defer t.life.Unlock()
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	if t.state == staged {
		t.endLocked()
	}
	return t.state == staged
}

// checkUnfinished refuses a commit while another may be half done.
func (t *Txn) checkUnfinished() error {
	if others := t.w.openTxns(func(o *Txn) bool { return o != t && o.state == prepared }); len(others) > 0 {
		return fmt.Errorf("the commit of job %s is not finished", others[0].job.ID)
	}
	return nil
}
