//go:build linux

package main

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/stacktest/fleet"
	"github.com/sluice/sluice/wire"
)

const (
	soakTopic = "soak"
	// Buffers and caches have grown to their size after warmJobs.
	warmJobs, soakJobs = 10_000, 100_000
)

var _ = topic(soakTopic, soak)

// aging is a fleet that runs jobs, of which one in ten commits a change.
type aging struct {
	*fleet.Fleet
	dispatcher, worker *fleet.Service
	read, write        func()
	done               int64
}

func startAging(b *bench) *aging {
	a := &aging{Fleet: fleet.Start(b, fleet.Options{})}
	a.dispatcher, a.worker = a.Dispatcher("the dispatcher"), a.Worker("worker")
	a.Sluice("workspace", "add", "project", a.Workspace)
	a.read = job(a.Stack, wire.Intent{Workspace: "project", Command: "echo hi"})
	a.write = job(a.Stack, wire.Intent{Workspace: "project", Command: `echo "$SLUICE_JOB" > f`})
	return a
}

func (a *aging) runUpTo(total int64) {
	const callers = 8
	var taken atomic.Int64
	var all sync.WaitGroup
	taken.Store(a.done)
	for range callers {
		all.Go(func() {
			for n := taken.Add(1); n <= total && !a.T.Failed(); n = taken.Add(1) {
				if n%10 == 0 {
					a.write()
				} else {
					a.read()
				}
			}
		})
	}
	all.Wait()
	a.done = total
}

type footprint struct {
	memory      megabytes
	descriptors int
}

// footprints are the least of several looks, since garbage and teardown come and go.
func (a *aging) footprints(services []*fleet.Service) []footprint {
	least := make([]footprint, len(services))
	for look := range 10 {
		a.runUpTo(a.done + 20)
		time.Sleep(300 * time.Millisecond)
		for i, s := range services {
			open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.Pid()))
			stacktest.Must(a.T, err)
			now := footprint{memory(s.Pid(), "status", "RssAnon"), len(open)}
			if look > 0 {
				now = footprint{min(now.memory, least[i].memory), min(now.descriptors, least[i].descriptors)}
			}
			least[i] = now
		}
	}
	return least
}

// soak compares a fleet's footprint with its own earlier one, and its speed with that of a new
// fleet, turn by turn. Other work on the machine therefore meets both sides alike.
func soak(b *bench) {
	old := startAging(b)
	server := old.Nodes[0].Service
	services := []*fleet.Service{old.dispatcher, old.worker, server}
	old.runUpTo(warmJobs)
	early := old.footprints(services)
	old.runUpTo(soakJobs)
	late := old.footprints(services)
	after, before := fmt.Sprintf(" after %d jobs", soakJobs), fmt.Sprintf("after %d", warmJobs)
	for i, s := range services {
		if s == server { // which indexes each job in the ledger, until audit.keep has passed
			b.note("memory of NATS"+after, fmt.Sprint(late[i].memory, "; ", before, ": ", early[i].memory))
		} else {
			b.atMost("memory of "+s.Name+after, late[i].memory, before, early[i].memory, 1.25)
		}
		b.atMost("descriptors of "+s.Name+after, late[i].descriptors, before, early[i].descriptors, 1.25)
	}

	young := startAging(b)
	young.runUpTo(100)
	versus := func(what string, rounds int, rest time.Duration, limit float64, ours, theirs func()) {
		times := race(rounds, rest, ours, theirs)
		b.atMost(what+after, times[0].median(), "on a new fleet", times[1].median(), limit)
	}
	versus("a job that reads", 300, refill, 1.25, old.read, young.read)
	versus("a job that commits", 300, refill, 1.25, old.write, young.write)

	startUp := func(s *fleet.Service) time.Duration {
		s.Stop(syscall.SIGTERM)
		return timed(s.Start)
	}
	for i, peer := range []*fleet.Service{young.dispatcher, young.worker, young.Nodes[0].Service} {
		var ours, theirs samples
		for range 7 {
			ours, theirs = append(ours, startUp(services[i])), append(theirs, startUp(peer))
		}
		b.atMost("start-up of "+services[i].Name+after, ours.median(), "on a new fleet", theirs.median(), 1.5)
	}
}
