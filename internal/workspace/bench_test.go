//go:build linux

package workspace

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"
)

// BenchmarkOneFile reports as path-µs what a job waits for: Begin, Stage, Prepare and Apply.
func BenchmarkOneFile(b *testing.B) {
	for _, kind := range []string{"unchanged", "added", "modified"} {
		b.Run(kind, func(b *testing.B) {
			f := newFixture(b, layout{}, "echo 0 > f")
			var waited time.Duration
			for b.Loop() {
				l, err := f.NewLayer()
				check(b, err)
				job := f.nextJob()
				if name, ok := map[string]string{"added": job.ID, "modified": "f"}[kind]; ok {
					check(b, os.WriteFile(l.Upper+"/"+name, []byte(job.ID), 0o644))
				}
				start := time.Now()
				check(b, l.Begin())
				txn, err := f.Stage(l, job)
				check(b, err)
				check(b, errors.Join(txn.Prepare(), txn.Apply()))
				waited += time.Since(start)
				txn.Finish()
				l.Discard()
			}
			b.ReportMetric(float64(waited.Microseconds())/float64(b.N), "path-µs")
		})
	}
}

// BenchmarkUnpackThenDelete compares two jobs with the same commands, each followed by sync.
func BenchmarkUnpackThenDelete(b *testing.B) {
	for _, files := range []int{20_000, 200_000} {
		b.Run(strconv.Itoa(files), func(b *testing.B) {
			f := newFixture(b, layout{}, "")
			f.ask(request{Dir: f.base, Script: fmt.Sprintf(
				"for d in $(seq %d); do mkdir -p tree/$d; seq 30000 | split -l 300 - tree/$d/; done; tar cf tree.tar tree; sync", files/100)})
			var plain, commands, commits time.Duration
			timed := func(total *time.Duration, work func()) {
				start := time.Now()
				work()
				*total += time.Since(start)
			}
			for b.Loop() {
				for _, script := range []string{"tar xf ../tree.tar", "rm -r tree"} {
					timed(&plain, func() {
						f.ask(request{Dir: f.base, Script: "mkdir -p plain; cd plain; " + script + "; sync -f ."})
					})
					r := f.begin()
					timed(&commands, func() { r.command(script) })
					timed(&commits, func() { f.apply(r.stage()).Totals() })
					r.end()
				}
			}
			b.ReportMetric(float64(commands+commits)/float64(plain), "×plain")
			b.ReportMetric(float64(commands.Milliseconds())/float64(b.N), "commands-ms")
			b.ReportMetric(float64(commits.Milliseconds())/float64(b.N), "commits-ms")
		})
	}
}
