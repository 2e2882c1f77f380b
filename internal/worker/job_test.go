//go:build linux

package worker

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

func TestOnlyAJobThatLeavesNoTraceRunsAheadOfItsClaim(t *testing.T) {
	for _, c := range []struct {
		job  ledger.Job
		want bool
	}{
		{ledger.Job{Tier: wire.TierMedium}, true},
		{ledger.Job{Tier: wire.TierHigh, Hosts: []string{"example.com"}}, false},
		{ledger.Job{Tier: wire.TierLow, Home: "a", OnlyReads: true}, true},
		{ledger.Job{Tier: wire.TierLow, Home: "a"}, false},
	} {
		var fresh ticket
		fresh.First, fresh.Intent.Action, fresh.Event = true, wire.ActionExecute, ledger.Event{Job: c.job, Time: time.Now()}
		if got := fresh.mayRunAhead(); got != c.want {
			t.Errorf("%+v: got %v", c.job, got)
		}
	}
}
