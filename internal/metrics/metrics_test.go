package metrics

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

func TestABackgroundJobThatWaitedCountsOnlyTheFleetsTime(t *testing.T) {
	set, event := New(), ledger.Event{Background: true}
	step := func(kind ledger.Kind, status wire.Status) {
		event = event.Enter(kind, status, "")
		set.Observe(&event)
	}
	step(ledger.Waiting, wire.StatusQueued)
	event.Decision, event.Tier = wire.Allow, wire.TierLow
	step(ledger.Queued, wire.StatusQueued)
	step(ledger.Started, wire.StatusRunning)
	step(ledger.Ended, wire.StatusCompleted)
	page := httptest.NewRecorder()
	set.ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
	for _, want := range []string{
		`sluice_decisions_total{decision="allow"} 1`, `sluice_queue_seconds_count{tier="low"} 1`, `sluice_run_seconds_count{tier="low"} 0`,
	} {
		if !strings.Contains(page.Body.String(), want+"\n") {
			t.Errorf("%s is missing", want)
		}
	}
}
