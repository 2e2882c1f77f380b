package dispatch

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/registry"
)

func TestSilenceIsCountedThroughReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watch silenceWatch
		heartbeat, reconnects := time.Now(), uint64(0)
		lostAfter := func(outage time.Duration) bool {
			time.Sleep(outage)
			reconnects++
			return watch.observe("a", heartbeat, reconnects) > registry.SilenceLimit
		}
		if lostAfter(0) || lostAfter(4*registry.SilenceLimit) {
			t.Error("one outage of NATS cost a worker its jobs")
		}
		for range 3 {
			lostAfter(bus.ReviewInterval)
		}
		if !lostAfter(bus.ReviewInterval) {
			t.Error("a connection that keeps breaking shields a dead worker")
		}
		if heartbeat = time.Now(); lostAfter(bus.ReviewInterval) {
			t.Error("a heartbeat did not end the silence")
		}
	})
}
