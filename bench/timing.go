//go:build linux

package main

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// samples are one contender's times.
type samples []time.Duration

func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s samples) median() time.Duration { return s.quantile(0.5) }

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

// race times contenders in turn, so that a change in the machine meets them alike. Each call is
// followed by a rest, in which clean-up can end, and the first round is not counted.
func race(rounds int, rest time.Duration, contenders ...func()) []samples {
	times := make([]samples, len(contenders))
	for round := range rounds + 1 {
		for i, contender := range contenders {
			if took := timed(contender); round > 0 {
				times[i] = append(times[i], took)
			}
			time.Sleep(rest)
		}
	}
	return times
}

// throughput calls job from several goroutines for a while, and returns the calls a second.
func throughput(callers int, period time.Duration, job func()) perSecond {
	var calls atomic.Int64
	var group sync.WaitGroup
	began := time.Now()
	for range callers {
		group.Go(func() {
			for time.Since(began) < period {
				job()
				calls.Add(1)
			}
		})
	}
	group.Wait()
	return perSecond(float64(calls.Load()) / time.Since(began).Seconds())
}
