//go:build linux

package trial

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/stacktest/fleet"
	"github.com/sluice/sluice/wire"
)

// restartInTurn is the rolling restart of docs/fleet.md. A quick run restarts one service of each kind.
func (r *Trial) restartInTurn() {
	services := r.services()
	if r.Quick {
		services = []*fleet.Service{r.dispatchers[0], r.workers[0].Service, r.leader(ledgerStream).Service}
	}
	for _, s := range services {
		r.count("restart a service in order", s.Name)
		r.stop(s, syscall.SIGTERM)
		s.Start()
		if at := slices.IndexFunc(r.Nodes, func(n *fleet.Node) bool { return n.Service == s }); at >= 0 {
			r.Nodes[at].AwaitHealth()
		}
	}
}

// A fault breaks something and mends it.
type fault struct {
	name   string
	inject func(dice)
	// slow faults are left out of a quick run.
	slow bool
}

// A lane is the faults of one victim, which come one at a time. Lanes run side by side.
type lane struct {
	victim string
	faults []fault
	// rest is the longest pause between faults.
	rest time.Duration
}

type dice struct{ *rand.Rand }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

func (d dice) pick[V any](values ...V) V { return values[d.IntN(len(values))] }

// injectFaults goes through each lane in a shuffled order, once and then until the last job is sent.
func (r *Trial) injectFaults(sent <-chan struct{}) {
	var all sync.WaitGroup
	for i, l := range r.lanes() {
		d := dice{rand.New(rand.NewPCG(^r.Seed, uint64(i)))}
		l.faults = slices.DeleteFunc(l.faults, func(f fault) bool { return f.slow && r.Quick })
		all.Go(func() {
			for round := 0; round == 0 || !r.Quick; round++ {
				for _, at := range d.Perm(len(l.faults)) {
					rest, over := d.upTo(l.rest), sent
					if round == 0 {
						rest, over = rest/10, nil
					}
					select {
					case <-time.After(rest):
					case <-over:
						return
					case <-r.ctx.Done():
						return
					}
					r.count(l.faults[at].name, l.victim)
					l.faults[at].inject(d)
					r.note("mended: " + l.victim)
				}
			}
		})
	}
	all.Wait()
}

func (r *Trial) count(fault, victim string) {
	r.note(fault + ": " + victim)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[fault]++
}

func (r *Trial) lanes() []lane {
	relays := []*fleet.Relay{r.houseRelay}
	for _, node := range r.Nodes {
		relays = append(relays, node.Relay)
	}
	lanes := []lane{
		{"dispatchers", []fault{
			{name: "kill a dispatcher", inject: func(d dice) { r.kill(d.pick(r.dispatchers...), d) }},
			{name: "pause a dispatcher", inject: func(d dice) { pause(d.pick(r.dispatchers...), r.pauseFor(d)) }},
		}, 15 * time.Second},
		{"NATS", []fault{
			{name: "kill the ledger's leader", inject: func(d dice) { r.killNode(r.leader(ledgerStream), d) }},
			{name: "kill an intake's leader", slow: true, inject: func(d dice) { r.killNode(r.leader(bus.IntakeName(d.pick(agents...))), d) }},
			{name: "pause the ledger's leader until another leads", slow: true, inject: r.deposeLeader},
			{name: "fill a NATS server's disk", slow: true, inject: r.fillNATSDisk},
		}, 40 * time.Second},
		{"ClickHouse", []fault{
			{name: "kill ClickHouse", inject: func(d dice) {
				r.house.Kill()
				time.Sleep(d.upTo(3 * time.Second))
				stacktest.Must(r.T, r.house.Restart())
			}},
			{name: "pause ClickHouse", inject: func(d dice) {
				stacktest.Must(r.T, r.house.Signal(syscall.SIGSTOP))
				time.Sleep(r.pauseFor(d))
				stacktest.Must(r.T, r.house.Signal(syscall.SIGCONT))
			}},
		}, 30 * time.Second},
		{"network", []fault{
			{name: "lose one server's answers, then cut its connections", inject: func(d dice) { d.pick(relays...).Cut(d.upTo(time.Second)) }},
			{name: "lose all answers, then cut every connection", inject: func(d dice) {
				var cuts sync.WaitGroup
				for _, relay := range relays {
					deaf := d.upTo(time.Second / 2)
					cuts.Go(func() { relay.Cut(deaf) })
				}
				cuts.Wait()
			}},
		}, 20 * time.Second},
		{"disk of b and c", []fault{{name: "fill the workers' disk", inject: func(d dice) {
			end := time.Now().Add(time.Second/2 + d.upTo(time.Second))
			r.workerDisk.Fill(func() bool { return time.Now().After(end) })
		}}}, time.Minute},
	}
	for _, w := range r.workers {
		lanes = append(lanes, r.workerLane(w))
	}
	return lanes
}

func (r *Trial) workerLane(w *worker) lane {
	return lane{"worker " + w.Name, []fault{
		{name: "kill a worker", slow: true, inject: func(d dice) { r.kill(w.Service, d) }},
		{name: "kill a worker as it commits", inject: func(d dice) {
			r.atCommit(w, d, func() {
				time.Sleep(d.upTo(5 * time.Millisecond))
				r.kill(w.Service, d)
			})
		}},
		{name: "pause a worker as it commits", slow: true, inject: func(d dice) {
			r.atCommit(w, d, func() { pause(w.Service, r.pauseFor(d)) })
		}},
		{name: "pause a worker and cancel its job", inject: func(d dice) { r.takeJobFrom(w, d, true) }},
		{name: "pause a worker until its job is taken", slow: true, inject: func(d dice) { r.takeJobFrom(w, d, false) }},
	}, 30 * time.Second}
}

func (r *Trial) pauseFor(d dice) time.Duration {
	if r.Quick {
		return d.upTo(2 * time.Second)
	}
	return d.upTo(10 * time.Second)
}

func pause(s *fleet.Service, period time.Duration) {
	s.Signal(syscall.SIGSTOP)
	time.Sleep(period)
	s.Signal(syscall.SIGCONT)
}

func (r *Trial) kill(s *fleet.Service, d dice) {
	r.stop(s, syscall.SIGKILL)
	time.Sleep(d.upTo(time.Second))
	s.Start()
}

const ledgerStream = "SLUICE_LEDGER"

func (r *Trial) leader(stream string) (node *fleet.Node) {
	stacktest.Eventually(r.T, stream+" has a leader", func() bool {
		node = r.Leader(stream)
		return node != nil
	})
	return node
}

func (r *Trial) killNode(node *fleet.Node, d dice) {
	r.kill(node.Service, d)
	node.AwaitHealth()
}

// deposeLeader wakes a server that believes it still leads, with requests waiting in its sockets.
func (r *Trial) deposeLeader(d dice) {
	old := r.leader(ledgerStream)
	old.Signal(syscall.SIGSTOP)
	stacktest.Eventually(r.T, "another server leads", func() bool { return r.leader(ledgerStream) != old })
	pause(old.Service, d.upTo(2*time.Second))
	old.AwaitHealth()
}

// fillNATSDisk restarts the server too, since one that has run out of space stores nothing until then.
func (r *Trial) fillNATSDisk(d dice) {
	end := time.Now().Add(2*time.Second + d.upTo(3*time.Second))
	r.natsDisk.Fill(func() bool { return time.Now().After(end) })
	r.killNode(r.Nodes[len(r.Nodes)-1], d)
}

// atCommit strikes as soon as the worker asks the ledger for leave to commit, or after a while.
// It sends a job of its own, in case the worker has no other.
func (r *Trial) atCommit(w *worker, d dice, strike func()) {
	events, err := r.JS.Conn().SubscribeSync(ledger.JobSubject("*", "*"))
	stacktest.Must(r.T, err)
	defer events.Unsubscribe() //nolint:errcheck // fails only if the connection is gone
	var caller sync.WaitGroup
	defer caller.Wait()
	j := r.newJob(fmt.Sprintf("struck-%x", d.Uint32()), agents[0], w, 0, "")
	caller.Go(func() { r.await(j, r.send(j)) })
	ctx, cancel := context.WithTimeout(r.ctx, 2*bus.ReviewInterval)
	defer cancel()
	kind, name := fmt.Appendf(nil, `"kind":%q`, ledger.Committing), fmt.Appendf(nil, `"worker":%q`, w.Name)
	for {
		if event, err := events.NextMsgWithContext(ctx); err != nil || bytes.Contains(event.Data, kind) && bytes.Contains(event.Data, name) {
			strike()
			return
		}
	}
}

// takeJobFrom pauses a worker in the middle of a job, and wakes it once the ledger has given that job
// away, for its silence or by a cancellation. The command has made its changes by then.
func (r *Trial) takeJobFrom(w *worker, d dice, cancelled bool) {
	ctx, cancel := context.WithTimeout(r.ctx, jobLimit)
	defer cancel()
	j := r.newJob(fmt.Sprintf("taken-%x", d.Uint32()), agents[0], w, 0, d.pick("", "echo begun; ")+"sleep 1; ")
	frames := r.send(j)
	defer r.await(j, frames)
	var state ledger.Event
	reaches := func(wanted func() bool) func(context.Context) bool {
		return func(ctx context.Context) bool {
			var err error
			state, err = r.ledger().Last(ctx, j.agent, j.intent.ID)
			return err == nil && wanted()
		}
	}
	r.until(ctx, reaches(func() bool { return state.Status != wire.StatusQueued }))
	w.Signal(syscall.SIGSTOP)
	defer w.Signal(syscall.SIGCONT)
	if cancelled {
		r.until(ctx, func(context.Context) bool {
			ctx, cancel := context.WithTimeout(ctx, 6*time.Second) // the worker gets 3 to answer
			defer cancel()
			_, err := r.operator.Call(ctx, ops.Cancel, ops.Job{Agent: j.agent, ID: j.intent.ID})
			return err == nil
		})
	}
	r.until(ctx, reaches(func() bool { return state.Status != wire.StatusRunning || state.Committed }))
	if state.Status != wire.StatusRunning && state.Outcome == nil {
		r.count("(jobs that a paused worker had lost when it woke)", w.Name)
	}
}
