//go:build linux

package worker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

func offer(revision int, agent, workspace string, tier wire.Tier) workorder.Offer {
	job := ledger.Job{Agent: agent, ID: fmt.Sprint(revision), Workspace: workspace, Tier: tier}
	return workorder.Offer{Event: ledger.Event{Job: job}, Revision: uint64(revision)}
}

func always(*ticket, int) bool { return true }

func TestAFloodDoesNotHoldUpAnotherAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		var q *queue
		q = newQueue(1, always, func(t *ticket) {
			order = append(order, t.Event.Agent)
			time.Sleep(time.Second)
			q.leave(t)
		})
		for i, agent := range strings.Fields("a a a a b b") {
			q.add(offer(i+1, agent, "", wire.TierLow))
		}
		time.Sleep(time.Minute)
		<-q.drain(&stopped{})
		if got := strings.Join(order, " "); got != "a b a b a a" {
			t.Fatal(got)
		}
	})
}

func TestSlotsAndTurnsHoldForRandomOffers(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			const slots, jobs = 3, 60
			var mu sync.Mutex
			running, most, served := map[string]int{}, 0, 0
			written := map[[2]string][]uint64{}
			var q *queue
			q = newQueue(slots, always, func(job *ticket) {
				mu.Lock()
				running["all"]++
				most, served = max(most, running["all"]), served+1
				if running[job.turn()]++; job.turn() != "" {
					key := [2]string{job.Event.Agent, job.turn()}
					written[key] = append(written[key], job.Revision)
					if running[job.turn()] > 1 || !slices.IsSorted(written[key]) {
						t.Errorf("seed %d: writers overlap or are out of order: %v", seed, written[key])
					}
				}
				mu.Unlock()
				time.Sleep(time.Duration(1+job.Revision%7) * time.Second)
				mu.Lock()
				running["all"]--
				running[job.turn()]--
				mu.Unlock()
				q.leave(job)
			})
			random := rand.New(rand.NewPCG(seed, 0))
			for i := range jobs {
				next := offer(i+1, fmt.Sprint("agent", random.IntN(3)), fmt.Sprint("w", random.IntN(2)), []wire.Tier{wire.TierLow, wire.TierMedium}[random.IntN(2)])
				q.add(next)
				q.add(next) // every review offers a job again
			}
			time.Sleep(time.Hour)
			<-q.drain(&stopped{})
			if most != slots || served != jobs {
				t.Errorf("seed %d: served %d jobs, at most %d at once", seed, served, most)
			}
		})
	}
}
