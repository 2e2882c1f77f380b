//go:build linux

package worker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

type jobKey struct{ agent, id string }

// ticket is an offer in the queue, from its arrival until its job is done.
type ticket struct {
	workorder.Offer
	// ctx and cancel are set once the ticket has a slot.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// detached is set once it runs without a slot.
	detached bool
}

func (t *ticket) key() jobKey { return jobKey{t.Event.Agent, t.Event.ID} }

// turn names the workspace whose one writer's turn the job needs, or is empty.
func (t *ticket) turn() string {
	if t.Event.Tier == wire.TierLow || t.Event.Background {
		return ""
	}
	return t.Event.Workspace
}

// line is one agent's tickets.
type line struct {
	waiting []*ticket // in ledger order
	running int
	// served orders lines by when they last got a slot.
	served uint64
	// resting is set while the agent is at a limit that only other workers can free.
	resting bool
}

// queue decides which offered job gets the next slot: writers on a workspace take turns without
// holding a slot while they wait, and the agent with the fewest running jobs goes first.
type queue struct {
	slots int
	// mayStart has the last word on a ticket, given how many jobs its agent has running here.
	mayStart func(t *ticket, running int) bool
	// serve runs a ticket, and calls leave to give up its slot and turn.
	serve func(t *ticket)

	mu       sync.Mutex
	lines    map[string]*line
	tickets  map[jobKey]*ticket
	turns    map[string]bool
	running  int
	detached int
	clock    uint64
	lastBusy time.Time
	// draining is set from the start of a drain, to how a job that it cuts short ends.
	draining *stopped
	served   sync.WaitGroup
}

func newQueue(slots int, mayStart func(*ticket, int) bool, serve func(*ticket)) *queue {
	return &queue{
		slots: slots, mayStart: mayStart, serve: serve, lastBusy: time.Now(),
		lines: map[string]*line{}, tickets: map[jobKey]*ticket{}, turns: map[string]bool{},
	}
}

func (q *queue) add(offer workorder.Offer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := &ticket{Offer: offer}
	if old, known := q.tickets[t.key()]; known {
		if old.Revision >= t.Revision {
			return
		}
		// A job that was held can be approved before its slot here is given up.
		if q.forgetLocked(old); old.cancel != nil && offer.Event.Outcome == nil {
			old.cancel(ledger.ErrLost) // this is a retry, so the attempt before it is dead
		}
	}
	q.waitLocked(t)
	q.scheduleLocked()
}

func (q *queue) waitLocked(t *ticket) {
	l := q.lines[t.Event.Agent]
	if l == nil {
		l = &line{}
		q.lines[t.Event.Agent] = l
	}
	at, _ := slices.BinarySearchFunc(l.waiting, t, func(a, b *ticket) int { return cmp.Compare(a.Revision, b.Revision) })
	l.waiting = slices.Insert(l.waiting, at, t)
	q.tickets[t.key()] = t
}

func (q *queue) forgetLocked(t *ticket) {
	if q.tickets[t.key()] == t {
		delete(q.tickets, t.key())
	}
	if l := q.lines[t.Event.Agent]; t.cancel == nil {
		l.waiting = slices.DeleteFunc(l.waiting, func(other *ticket) bool { return other == t })
	}
}

func (q *queue) schedule() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.scheduleLocked()
}

func (q *queue) scheduleLocked() {
	for q.running < q.slots && q.draining == nil {
		var best *line
		var at int
		for _, l := range q.lines {
			if l.resting || best != nil && cmp.Or(cmp.Compare(l.running, best.running), cmp.Compare(l.served, best.served)) >= 0 {
				continue
			}
			ready := func(t *ticket) bool { return !q.turns[t.turn()] && q.mayStart(t, l.running) }
			if i := slices.IndexFunc(l.waiting, ready); i >= 0 {
				best, at = l, i
			}
		}
		if best == nil {
			return
		}
		t := best.waiting[at]
		best.waiting = slices.Delete(best.waiting, at, at+1)
		q.clock++
		best.served = q.clock
		best.running++
		q.running++
		if turn := t.turn(); turn != "" {
			q.turns[turn] = true
		}
		t.ctx, t.cancel = context.WithCancelCause(context.Background())
		q.served.Go(func() { q.serve(t) })
	}
}

// detach gives up a ticket's slot and turn while its job goes on. A drain does not wait for it.
func (q *queue) detach(t *ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !t.detached {
		t.detached = true
		q.detached++
		q.vacateLocked(t)
		q.scheduleLocked()
	}
}

// leave is for a ticket whose job is done.
func (q *queue) leave(t *ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.leaveLocked(t)
	q.scheduleLocked()
}

func (q *queue) leaveLocked(t *ticket) {
	t.cancel(nil)
	q.forgetLocked(t)
	if q.lastBusy = time.Now(); t.detached {
		q.detached--
	} else {
		q.vacateLocked(t)
	}
}

func (q *queue) vacateLocked(t *ticket) {
	delete(q.turns, t.turn())
	q.lines[t.Event.Agent].running--
	q.running--
	q.endDetachedLocked()
}

// endDetachedLocked cuts detached jobs short once a drain has no other job left that could need them.
func (q *queue) endDetachedLocked() {
	if q.draining == nil || q.running > 0 {
		return
	}
	for _, t := range q.tickets {
		if t.detached {
			t.cancel(q.draining)
		}
	}
}

// postpone is leave for an unclaimed job, which waits again while its agent's line rests.
func (q *queue) postpone(t *ticket, rest time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.leaveLocked(t)
	if _, replaced := q.tickets[t.key()]; !replaced {
		q.waitLocked(&ticket{Offer: t.Offer})
	}
	l := q.lines[t.Event.Agent]
	l.resting = true
	time.AfterFunc(rest, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		l.resting = false
		q.scheduleLocked()
	})
	q.scheduleLocked()
}

// stop drops a waiting job or cuts a running one short, and reports whether it was running.
// With before set, it spares an offer of that revision or a later one.
func (q *queue) stop(key jobKey, before uint64, cause *stopped) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	t, known := q.tickets[key]
	known = known && (before == 0 || t.Revision < before)
	if known && t.cancel != nil {
		t.cancel(cause)
		return true
	}
	if known {
		q.forgetLocked(t)
	}
	return false
}

func (q *queue) stopAll(cause *stopped) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.tickets {
		if t.cancel != nil {
			t.cancel(cause)
		}
	}
}

// drain starts no more jobs. The channel is closed when the running ones are done.
func (q *queue) drain(cause *stopped) <-chan struct{} {
	q.mu.Lock()
	q.draining = cause
	q.endDetachedLocked()
	q.mu.Unlock()
	done := make(chan struct{})
	go func() {
		q.served.Wait()
		close(done)
	}()
	return done
}

func (q *queue) load() (running, waiting int, draining bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lines {
		waiting += len(l.waiting)
	}
	return q.running, waiting, q.draining != nil
}

func (q *queue) idleFor() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.running+q.detached > 0 {
		return 0
	}
	return time.Since(q.lastBusy)
}
