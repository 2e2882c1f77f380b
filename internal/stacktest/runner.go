//go:build linux

package stacktest

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

// Runner is the [T] of a program that is not a test. It is safe for concurrent use.
type Runner struct {
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

// Step runs f, which may call Fatalf, and then the clean-ups that it has asked for.
func (r *Runner) Step(f func()) {
	r.mu.Lock()
	earlier := len(r.cleanups)
	r.mu.Unlock()
	var step sync.WaitGroup
	step.Go(f)
	step.Wait()
	for cleanup := r.pop(earlier); cleanup != nil; cleanup = r.pop(earlier) {
		r.Step(cleanup)
	}
}

func (r *Runner) pop(keep int) (last func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.cleanups); n > keep {
		last, r.cleanups = r.cleanups[n-1], r.cleanups[:n-1]
	}
	return last
}

// Helper does nothing.
func (*Runner) Helper() {}

// Cleanup calls f when the present step ends.
func (r *Runner) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, f)
}

// Failed reports whether Fatalf has been called.
func (r *Runner) Failed() bool { return r.failed.Load() }

// Logf prints an indented line.
func (*Runner) Logf(format string, args ...any) { fmt.Printf("  "+format+"\n", args...) }

// Fatalf prints why the run has failed, and ends the calling goroutine.
func (r *Runner) Fatalf(format string, args ...any) {
	r.failed.Store(true)
	r.Logf("FAILED: "+format, args...)
	runtime.Goexit()
}
