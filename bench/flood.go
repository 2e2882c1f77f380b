//go:build linux

package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("flood", func(b *bench) {
	for _, command := range []string{"sleep 0.05", "echo hi"} { // short of slots, and short of processors
		b.Step(func() { flood(b, command) })
	}
})

// flood times one agent's jobs while another keeps every slot busy, and then while that one sends
// intents as fast as it can, with its backlog full.
func flood(b *bench, command string) {
	const rounds, senders = 200, 4
	slots := max(4, 2*runtime.NumCPU())
	s := stacktest.Start(b, stacktest.Options{Config: fmt.Sprintf("worker: {slots: %d}", slots)})
	s.Sluice("agent", "add", "flooder")
	flooder, in := s.Client("flooder"), wire.Intent{Command: command}
	victim := job(s, wire.Intent{Command: "echo hi"})
	// beside times the victim until done, while some goroutines repeat other.
	beside := func(goroutines int, other func(), done func(samples) bool) (times samples) {
		var over atomic.Bool
		var others sync.WaitGroup
		defer others.Wait()
		defer over.Store(true)
		for range goroutines {
			others.Go(func() {
				for !over.Load() {
					other()
				}
			})
		}
		for ; !done(times) && !b.Failed(); time.Sleep(refill) {
			times = append(times, timed(victim))
		}
		return times
	}
	enough := func(times samples) bool { return len(times) == rounds }

	// Twice the slots, so that a job is waiting whenever one comes free.
	full := beside(2*slots, func() {
		_, err := flooder.Run(context.Background(), in)
		stacktest.Must(b, err)
	}, enough).median()

	var accepted atomic.Int64
	var refusal atomic.Pointer[error]
	send := func() {
		if job, err := flooder.Submit(context.Background(), in); err != nil {
			refusal.Store(&err)
			time.Sleep(refill)
		} else {
			accepted.Add(1)
			job.Close()
		}
	}
	arriving := beside(senders, send, func(samples) bool { return refusal.Load() != nil })
	if message := (*refusal.Load()).Error(); !strings.Contains(message, "too many unfinished jobs") {
		b.Fatalf("the flood was refused with: %s", message)
	}
	what := fmt.Sprintf("echo hi beside a flood of `%s`, median", command)
	b.atMost(fmt.Sprintf("%s while %d intents arrive", what, accepted.Load()), arriving.median(), "beside a full pool", full, 2)
	b.atMost(what+" with its backlog full", beside(senders, send, enough).median(), "beside a full pool", full, 2)
	b.note("cancelling the flood", timed(func() { s.Call(ops.CancelAll, ops.Name{Name: "flooder"}) }))
}
