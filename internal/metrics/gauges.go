package metrics

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/wire"
)

// Fleet is what any dispatcher can see of the whole installation.
type Fleet struct {
	Workers []registry.Worker
	Open    []ops.OpenJobs
	Pauses  int
	Audit   audit.Status
}

// WorkerLoad is what a worker is doing.
type WorkerLoad struct {
	Name                          string
	Slots, Running, Waiting, Warm int
}

func (s *Set) watchProcess() {
	started := float64(time.Now().Unix())
	s.watch(func(_ context.Context, out *scrape) {
		memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		metrics.Read(memory)
		out.gauge("process_start_time_seconds", "When the process started, in Unix time.", started)
		out.gauge("go_goroutines", "Goroutines that exist.", runtime.NumGoroutine())
		out.gauge("go_memory_used_bytes", "Memory that the Go runtime holds.", memory[0].Value.Uint64()-memory[1].Value.Uint64())
	})
}

// WatchWorker adds the gauges of a worker in this process.
func (s *Set) WatchWorker(read func() WorkerLoad) {
	s.watch(func(_ context.Context, out *scrape) {
		w := read()
		out.gauge("sluice_worker_slots", "Jobs that the worker may run at once.", w.Slots, "worker", w.Name)
		out.gauge("sluice_worker_slots_busy", "Jobs that the worker is running.", w.Running, "worker", w.Name)
		out.gauge("sluice_worker_waiting_jobs", "Jobs that have been offered to the worker and have no slot.", w.Waiting, "worker", w.Name)
		out.gauge("sluice_worker_warm_sandboxes", "Sandboxes that are built and unused.", w.Warm, "worker", w.Name)
	})
}

// WatchFleet adds the gauges of a dispatcher. While read fails they are left out, since old values
// would blame the workers for a fault of this process.
func (s *Set) WatchFleet(read func(context.Context) (Fleet, error)) {
	s.watch(func(ctx context.Context, out *scrape) {
		fleet, err := read(ctx)
		out.gauge("sluice_fleet_visible", "1 if this dispatcher can read the queues and the heartbeats.", oneIf(err == nil))
		if err == nil {
			out.gauge("sluice_pauses", "Pauses in force.", fleet.Pauses)
			out.workers(fleet.Workers)
			out.queues(fleet.Open)
			out.record(fleet.Audit)
		}
	})
}

func (s *scrape) workers(workers []registry.Worker) {
	online := map[wire.Tier]int{}
	for _, w := range workers {
		if w.Stopped {
			continue
		}
		s.gauge("sluice_worker_heartbeat_age_seconds", "Time since the last heartbeat of a worker that has not stopped cleanly.", age(w.Seen), "worker", w.Name)
		for _, tier := range w.Tiers {
			online[tier] += oneIf(w.Takes(tier))
		}
	}
	for _, tier := range tiers[1:] {
		s.gauge("sluice_tier_workers", "Workers that are taking jobs of the tier.", online[tier], "tier", string(tier))
	}
}

func (s *scrape) queues(open []ops.OpenJobs) {
	ofTier, unpaused := map[wire.Tier][]ops.OpenJobs{}, map[wire.Tier][]ops.OpenJobs{}
	for _, jobs := range open {
		if ofTier[jobs.Tier] = append(ofTier[jobs.Tier], jobs); !jobs.Paused {
			unpaused[jobs.Tier] = append(unpaused[jobs.Tier], jobs)
		}
	}
	for _, tier := range tiers {
		depth, _ := ops.Tally(ofTier[tier], wire.StatusQueued)
		s.gauge("sluice_queue_depth", "Jobs that are queued; tier none is yet to be judged.", depth, "tier", tierLabel(tier))
	}
	for _, tier := range tiers {
		_, oldest := ops.Tally(unpaused[tier], wire.StatusQueued)
		s.gauge("sluice_queue_oldest_seconds", "Longest present wait of a queued job that no pause holds.", age(oldest), "tier", tierLabel(tier))
	}
	waiting, oldest := ops.Tally(open, wire.StatusAwaitingApproval)
	s.gauge("sluice_approvals_waiting", "Jobs that await approval.", waiting)
	s.gauge("sluice_approvals_oldest_seconds", "Longest present wait for approval.", age(oldest))
}

func (s *scrape) record(status audit.Status) {
	s.gauge("sluice_audit_lag_events", "Events that ClickHouse lacks or, without it, that no checkpoint covers.", status.LagEvents)
	s.gauge("sluice_audit_lag_seconds", "Age of the oldest of those events.", status.LagSeconds)
	s.gauge("sluice_ledger_bytes", "Size of the ledger.", status.LedgerBytes)
	s.gauge("sluice_ledger_limit_bytes", "Size of the ledger at which new intents are refused.", status.LedgerLimit)
}

// age is zero for the zero time.
func age(since time.Time) float64 {
	if since.IsZero() {
		return 0
	}
	return max(0, time.Since(since).Seconds())
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
