// Package metrics is what a service tells Prometheus and health checks. No label takes a value
// that an agent chooses.
package metrics

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/wire"
)

// Stage is the part of a sandbox's life that failed.
type Stage string

// The stages.
const (
	Build Stage = "build"
	Run   Stage = "run"
)

// scrapeTimeout is below Prometheus's own, so that a scrape reports a dead NATS and does not hang on it.
const scrapeTimeout = 5 * time.Second

// limitTime is the label of a job that ran out of time, beside those of [sandbox.Limit].
const limitTime sandbox.Limit = "time"

// tiers includes that of a job which was never given one.
var tiers = []wire.Tier{"", wire.TierLow, wire.TierMedium, wire.TierHigh, wire.TierHost}

func tierLabel(tier wire.Tier) string { return cmp.Or(string(tier), "none") }

// Set holds one process's metrics. A step is counted by the process that wrote it to the ledger,
// so sums over all processes count it once. A nil Set counts nothing.
type Set struct {
	jobs, decisions, failures, kills, redactions *tally
	judged, approvalWait, queued, ran            *tally

	mu sync.Mutex
	// sources write their metrics at each scrape.
	sources []func(context.Context, *scrape)
}

// New returns a Set in which nothing has been counted.
func New() *Set {
	s := &Set{}
	add := func(bounds []float64, f family) *tally {
		t := &tally{family: f, bounds: bounds, series: map[labelValues]*series{}}
		if len(f.labels) == 0 {
			t.declare()
		}
		s.watch(func(_ context.Context, out *scrape) { t.write(out) })
		return t
	}
	counter := func(name, help string, labels ...string) *tally { return add(nil, family{name, help, labels}) }
	seconds := func(name, help string, labels ...string) *tally {
		bounds := []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 60, 300, 900, 3600}
		return add(bounds, family{name, help, labels})
	}
	s.jobs = counter("sluice_jobs_total", "Jobs that have ended.", "status", "tier")
	s.decisions = counter("sluice_decisions_total", "What policy said of intents.", "decision")
	s.failures = counter("sluice_sandbox_failures_total", "Sandboxes that could not be built, or could not run their command.", "stage")
	s.kills = counter("sluice_limit_kills_total", "Jobs that ran into a limit.", "limit")
	s.redactions = counter("sluice_redactions_total", "Secrets removed from output.")
	s.judged = seconds("sluice_decision_seconds", "Time from an intent's arrival to its decision.")
	s.approvalWait = seconds("sluice_approval_wait_seconds", "Time that jobs awaited approval.")
	s.queued = seconds("sluice_queue_seconds", "Time that jobs were queued.", "tier")
	s.ran = seconds("sluice_run_seconds", "Time that jobs ran, commit included.", "tier")

	for _, tier := range tiers {
		for _, status := range wire.Statuses() {
			if status.Final() {
				s.jobs.declare(string(status), tierLabel(tier))
			}
		}
	}
	declareEach(s.queued, tiers[1:]...)
	declareEach(s.ran, tiers[1:]...)
	declareEach(s.decisions, wire.Allow, wire.Approve, wire.Deny)
	declareEach(s.failures, Build, Run)
	declareEach(s.kills, limitTime, sandbox.LimitMemory, sandbox.LimitCPU, sandbox.LimitTasks, sandbox.LimitTmp, sandbox.LimitWrites)
	s.watchProcess()
	return s
}

func declareEach[Label ~string](t *tally, labels ...Label) {
	for _, label := range labels {
		t.declare(string(label))
	}
}

func (s *Set) watch(source func(context.Context, *scrape)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources = append(s.sources, source)
}

func (s *Set) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
	defer cancel()
	s.mu.Lock()
	sources := s.sources
	s.mu.Unlock()
	var out scrape
	for _, source := range sources {
		source(ctx, &out)
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = out.WriteTo(w) // the scraper has gone
}

// Observe counts an event that this process has just stored.
func (s *Set) Observe(event *ledger.Event) {
	if s == nil || !event.Entered() {
		return
	}
	left, since := event.Left()
	spent, tier := max(0, event.Time.Sub(since).Seconds()), tierLabel(event.Tier)
	if event.Decides() && event.Decision != "" {
		s.decisions.add(1, string(event.Decision))
	}
	// Neither a wait for the session's earlier job nor a server's life tells of the fleet's speed.
	switch {
	case left == "":
		s.judged.add(spent)
	case left == wire.StatusQueued && !event.Decides():
		s.queued.add(spent, tier)
	case left == wire.StatusAwaitingApproval:
		s.approvalWait.add(spent)
	case left == wire.StatusRunning && !event.Background:
		s.ran.add(spent, tier)
	}
	if event.Kind != ledger.Ended {
		return
	}
	s.jobs.add(1, string(event.Status), tier)
	if event.Outcome == nil {
		return
	}
	s.redactions.add(float64(event.Outcome.Redactions))
	switch event.Status {
	case wire.StatusTimedOut:
		s.kills.add(1, string(limitTime))
	case wire.StatusLimitExceeded:
		// The sandbox names each limit that it holds. The worker holds the one on writes.
		s.kills.add(1, cmp.Or(event.Outcome.Limit, string(sandbox.LimitWrites)))
	}
}

// SandboxFailed counts a failure that is the sandbox's and not the command's.
func (s *Set) SandboxFailed(stage Stage) {
	if s != nil {
		s.failures.add(1, string(stage))
	}
}
