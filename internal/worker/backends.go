//go:build linux

package worker

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/wire"
)

// Backends says what builds each tier's sandboxes. A tier never runs in another.
type Backends map[wire.Tier]sandbox.Backend

// All returns each backend once.
func (b Backends) All() (all []sandbox.Backend) {
	for _, tier := range slices.Sorted(maps.Keys(b)) {
		if !slices.Contains(all, b[tier]) {
			all = append(all, b[tier])
		}
	}
	return all
}

// down says why a tier's jobs cannot run now, or is nil.
func (b Backends) down(tier wire.Tier) error {
	if dependent, ok := b[tier].(sandbox.Dependent); ok {
		return dependent.Down()
	}
	return nil
}

// outages returns why each tier of the worker's that is down is so.
func (w *Worker) outages() map[wire.Tier]string {
	found := map[wire.Tier]string{}
	for _, tier := range w.Config.Worker.Tiers {
		if err := w.Backends.down(tier); err != nil {
			found[tier] = err.Error()
		}
	}
	return found
}

// waitsForBackend reports whether a job needs a sandbox that cannot be built now. An undo needs
// none, and nor do changes that have been approved.
func (w *Worker) waitsForBackend(t *ticket) bool {
	return t.Event.Outcome == nil && t.Intent.Action != wire.ActionUndo && w.Backends.down(t.Event.Tier) != nil
}

// followBackends tells the fleet at once when a backend goes or comes back, and starts its jobs.
func (w *Worker) followBackends() {
	for _, backend := range w.Backends.All() {
		if dependent, ok := backend.(sandbox.Dependent); ok {
			w.tasks.Go(func() {
				for {
					select {
					case <-w.ctx.Done():
						return
					case <-dependent.Changed():
						w.queue.schedule()
						w.beat()
					}
				}
			})
		}
	}
}

// poolKey names the kind of sandbox that a tier's jobs get.
func (w *Worker) poolKey(folder *folder, agent, profile string, tier wire.Tier) poolKey {
	writable := tier == wire.TierMedium || tier == wire.TierHigh
	return poolKey{folder: folder, agent: agent, profile: profile, writable: writable, backend: w.Backends[tier]}
}
