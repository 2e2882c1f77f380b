// Package audit keeps the ledger's record for good. Behind the hot path it seals the record with a
// signed hash chain, copies it to ClickHouse, and moves old records out of the ledger, to
// ClickHouse or to an archive of files. It reads the record wherever that lies.
//
// Every dispatcher runs all of this. They share only two cursors and the last checkpoint, and
// each step can be repeated, so any of them may stop at any moment.
package audit

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
)

const (
	// A batch, a checkpoint and a file of the archive hold at most this much.
	batchRecords = 8192
	batchBytes   = 8 << 20
	// A page holds at most this much.
	pageBytes    = 3 << 20
	pageProblems = 1000

	stepTimeout  = time.Minute
	closeTimeout = 2 * time.Second
	// How often each chore is done, in ticks.
	sealTicks = 5
	tidyTicks = 60
)

// Options is what an [Auditor] is made from.
type Options struct {
	Config config.Audit
	// State is the state folder.
	State        string
	Installation string
	Bus          *bus.Bus
	Log          *slog.Logger
	// OpenJobs returns the ledger subjects of the jobs whose raw intents are still stored.
	OpenJobs func(context.Context) (map[string]bool, error)
	// Tick is how often new records are shipped. The default is a second.
	Tick time.Duration
}

// Auditor is safe for concurrent use.
type Auditor struct {
	Options
	ledger  *ledger.Ledger
	archive archive
	// house is nil without ClickHouse.
	house    *house
	key      ed25519.PrivateKey
	keys     []string
	instance string

	stop  context.CancelFunc
	loops sync.WaitGroup

	mu     sync.Mutex
	status Status
	faults map[string]string
}

// New returns an Auditor that reads, but does no chores until [Auditor.Start].
func New(o Options) (*Auditor, error) {
	o.Tick = cmp.Or(o.Tick, time.Second)
	a := &Auditor{Options: o, ledger: ledger.New(o.Bus), instance: rand.Text()[:12], stop: func() {}, faults: map[string]string{}}
	// Each ledger has a folder of its own, since another's seqs would collide with its.
	a.archive.dir = filepath.Join(cmp.Or(o.Config.Archive, filepath.Join(o.State, "audit", "archive")), o.Installation)
	keyFile, err := o.Config.KeyFile, error(nil)
	if keyFile == "" {
		keyFile = filepath.Join(o.State, "audit", "signing.key")
		err = ensureRandomFile(keyFile)
	}
	if err == nil {
		a.key, err = readKey(keyFile)
	}
	if err != nil {
		return nil, fmt.Errorf("audit.key_file: %w", err)
	}
	a.keys = append([]string{formatKey(a.key)}, o.Config.TrustedKeys...)
	for _, key := range a.keys {
		if _, err := parseKey(key); err != nil {
			return nil, fmt.Errorf("audit.trusted_keys: %w", err)
		}
	}
	if o.Config.ClickHouse.URL != "" {
		a.house, err = openHouse(o.Config.ClickHouse, o.Installation)
	}
	return a, err
}

// Start opens or closes the agents' streams as the ledger's size demands, then does its chores until Close.
func (a *Auditor) Start(ctx context.Context) error {
	bounds, err := a.ledger.Bounds(ctx)
	if err == nil {
		err = a.gate(ctx, bounds, true)
	}
	if err != nil {
		return err
	}
	ctx, a.stop = context.WithCancel(context.Background())
	// Each has its own loop, so that none waits for a ClickHouse that hangs.
	a.every(ctx, a.Tick, "seal the record", (&watcher{Auditor: a}).tick)
	a.every(ctx, max(a.Tick, min(a.Tick*tidyTicks, a.Config.Keep.Std()/graceShare)), "move old records", a.move)
	if a.house != nil {
		a.every(ctx, a.Tick, "ship to ClickHouse", (&shipper{Auditor: a, open: map[string]*row{}}).tick)
	}
	return nil
}

// Close seals what is new, and stops. A nil Auditor has nothing to close.
func (a *Auditor) Close() {
	if a == nil {
		return
	}
	a.stop()
	a.loops.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if a.Bus.Conn.IsConnected() {
		_, _ = a.Seal(ctx) // or the next dispatcher does
	}
	if a.house != nil {
		_ = a.house.conn.Close() // nothing is buffered
	}
}

func (a *Auditor) every(ctx context.Context, period time.Duration, chore string, do func(context.Context) error) {
	a.loops.Go(func() {
		for ticks := time.Tick(period); ; {
			if err := do(ctx); ctx.Err() == nil {
				a.report(chore, err)
			}
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
		}
	})
}

// report logs when a chore begins to fail, and when it works again.
func (a *Auditor) report(chore string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, failing := a.faults[chore]
	switch {
	case err != nil:
		if a.faults[chore] = fmt.Sprintf("cannot %s: %.500v", chore, err); !failing {
			a.Log.Error("cannot "+chore+"; trying again until it works", "error", fmt.Sprintf("%.500v", err))
		}
	case failing:
		delete(a.faults, chore)
		a.Log.Info("can " + chore + " again")
	}
}

// Status returns what the last tick saw, with no I/O.
func (a *Auditor) Status() Status {
	a.mu.Lock()
	defer a.mu.Unlock()
	status := a.status
	status.ClickHouse, status.LedgerLimit, status.Keys = a.house != nil, uint64(a.Config.MaxSize), a.keys
	status.Fault = strings.Join(slices.Sorted(maps.Values(a.faults)), "; ")
	return status
}

// Seal covers every record so far with a checkpoint.
func (a *Auditor) Seal(ctx context.Context) (Seal, error) {
	bounds, err := a.ledger.Bounds(ctx)
	if err != nil {
		return Seal{}, err
	}
	last, err := a.seal(ctx, bounds.Last)
	return Seal{Through: last.Last, Checkpoint: last.seq, Keys: a.keys}, err
}

// gate refuses new intents while the ledger is full. Jobs that were acknowledged still run and end.
func (a *Auditor) gate(ctx context.Context, bounds ledger.Bounds, recheck bool) error {
	full, wasFull := bounds.Bytes >= uint64(a.Config.MaxSize), a.Status().Full
	if full || wasFull || recheck { // while it is full, a new agent's stream must be closed too
		if err := a.Bus.AcceptIntents(ctx, !full); err != nil {
			return err
		}
	}
	if full && !wasFull {
		a.Log.Error("the ledger is full, so new intents are refused; raise audit.max_size, or see `sluice audit status`", "bytes", bounds.Bytes)
	} else if wasFull && !full {
		a.Log.Info("the ledger has room again")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.status.Full, a.status.LedgerBytes = full, bounds.Bytes
	return nil
}

// watcher gates intents, seals, and keeps the status current.
type watcher struct {
	*Auditor
	ticked int
	// settled is the end of the ledger when nothing was last left to do.
	settled ledger.Bounds
}

func (w *watcher) tick(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	w.ticked++
	tidy := w.ticked%tidyTicks == 0
	bounds, err := w.ledger.Bounds(ctx)
	if err == nil {
		err = w.gate(ctx, bounds, tidy)
	}
	if err != nil || bounds == w.settled && !tidy && w.Status().Fault == "" {
		return err
	}
	if w.ticked%sealTicks == 0 {
		// A long backlog is sealed over several ticks, so that the gate is not left unwatched.
		const batchesAtOnce = 32
		_, err = w.seal(ctx, min(bounds.Last, w.Status().Sealed+batchesAtOnce*batchRecords))
	}
	status, unread := w.Refresh(ctx)
	if err = errors.Join(err, unread); err == nil && status.LagEvents == 0 && (status.Last == 0 || status.Sealed > 0 && status.Last == status.Sealed+1) {
		w.settled = bounds
	}
	return err
}

// Refresh returns the present status.
func (a *Auditor) Refresh(ctx context.Context) (Status, error) {
	sealed, unsealed := a.lastCheckpoint(ctx)
	moved, err := a.cursor(ctx, movedKey)
	behind := sealed.firstUnsealed()
	if err == nil && a.house != nil {
		var shipped cursor
		shipped, err = a.cursor(ctx, shippedKey)
		behind = shipped.Through + 1
	}
	bounds, unread := a.ledger.Bounds(ctx)
	if err = errors.Join(err, unread); err != nil {
		return Status{}, err
	}
	lag, err := a.age(ctx, behind)
	if err != nil {
		return Status{}, err
	}
	a.mu.Lock()
	s := &a.status
	s.Last, s.Sealed, s.Moved, s.LedgerBytes = bounds.Last, sealed.Last, moved.Through, bounds.Bytes
	s.LagEvents, s.LagSeconds = bounds.Last+1-min(behind, bounds.Last+1), lag.Seconds()
	a.mu.Unlock()
	if unsealed != nil {
		a.report("seal the record", unsealed)
	}
	return a.Status(), nil
}

// age returns how long ago the first record from seq on was stored.
func (a *Auditor) age(ctx context.Context, seq uint64) (time.Duration, error) {
	record, err := a.ledger.From(ctx, seq)
	if errors.Is(err, ledger.ErrUnknown) {
		return 0, nil
	}
	return max(time.Since(record.Time), 0), err
}
