package native

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
)

// BenchmarkJob measures a sandbox's whole life, and reports Run's share of it.
func BenchmarkJob(b *testing.B) {
	for _, bench := range []struct {
		name, script string
		writes       bool
	}{{"echo", "echo hi", false}, {"write", "/bin/echo hi >f", true}, {"output", "seq 100000000", false}} {
		b.Run(bench.name, func(b *testing.B) {
			f := fixture(b)
			var runs []time.Duration
			for b.Loop() {
				if bench.writes {
					b.StopTimer()
					f.Writable()
					b.StartTimer()
				}
				box, err := f.Backend.Prepare(b.Context(), f.Spec)
				f.Must(err)
				start := time.Now()
				exit, err := box.Run(b.Context(), sandbox.Command{Script: bench.script, Stdout: io.Discard, Timeout: time.Minute})
				runs = append(runs, time.Since(start))
				if err != nil || exit.Code != 0 {
					b.Fatal(exit, err)
				}
				f.Must(box.Close())
			}
			slices.Sort(runs)
			b.ReportMetric(float64(runs[len(runs)/2].Microseconds()), "median-run-µs")
		})
	}
}
