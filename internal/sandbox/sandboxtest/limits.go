//go:build linux

package sandboxtest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/testenv"
)

// Limits checks each limit by the means that the backend declares.
func (s Suite) Limits(t *testing.T) {
	exceeds := func(t *testing.T, f *Fixture, script string, limit sandbox.Limit) {
		t.Helper()
		if got := f.Run(sandbox.Command{Script: script}); got.Exceeded != limit || got.Code == 0 || got.TimedOut {
			t.Errorf("%s\n got %#v\nwant the %s limit", script, got, limit)
		}
		f.Spec.Upper, f.Spec.Work = "", ""
		f.Expect("echo the next job is not blamed", "the next job is not blamed\n")
	}
	s.each(t, cases{
		"memory": func(t *testing.T, f *Fixture) {
			enforcement(t, f, sandbox.LimitMemory)
			// A container's supervisor counts too, and is large under the race detector.
			f.Spec.Profile.Memory = 128 << 20
			f.Expect("dd if=/dev/zero of=/dev/null bs=32M count=1 status=none", "")
			exceeds(t, f, "dd if=/dev/zero of=/dev/null bs=160M count=200 status=none", sandbox.LimitMemory)
		},
		"tasks": func(t *testing.T, f *Fixture) {
			by := enforcement(t, f, sandbox.LimitTasks)
			testenv.Need(t, "perl")
			f.Spec.Profile.Tasks = 8
			got := f.Run(sandbox.Command{Script: `exec perl -e 'for (1..20) { $p = fork // last; $p or close STDOUT, close STDERR, sleep 60, exit; $n++ } print $n'`})
			// A container's init counts as a task. Only a cgroup tells that a fork was refused.
			if got.Stdout != "7" && got.Stdout != "6" || strings.HasPrefix(by, "cgroup") && got.Exceeded != sandbox.LimitTasks {
				t.Errorf("got %#v, want 7 children", got)
			}
			f.Expect("true | true", "")
		},
		"cpu": func(t *testing.T, f *Fixture) {
			f.Spec.Profile.CPU = 0.2
			if !strings.HasPrefix(enforcement(t, f, sandbox.LimitCPU), "cgroup") {
				f.Expect("nproc", "1\n")
				return
			}
			// A busy machine only lowers the share.
			got := f.Run(sandbox.Command{Script: `TIMEFORMAT=%P; time timeout 1 bash -c 'while :; do :; done'`})
			var percent float64
			if _, err := fmt.Sscan(got.Stderr, &percent); err != nil || percent > 35 {
				t.Errorf("got %#v, want about 20%% of a core", got)
			}
		},
		"tmp": func(t *testing.T, f *Fixture) {
			enforcement(t, f, sandbox.LimitTmp)
			f.Spec.Profile.Tmp = 1 << 20
			f.Expect("head -c 900K /dev/zero >/tmp/a", "")
			exceeds(t, f, "set -e; for d in /tmp ~ /dev/shm; do head -c 400K /dev/zero >$d/a; done; sleep 60", sandbox.LimitTmp)
			exceeds(t, f, "cd /tmp; touch {1..3000} 2>/dev/null", sandbox.LimitTmp)
		},
		"writes": func(t *testing.T, f *Fixture) {
			f.Spec.Profile.Writes = 1 << 20
			f.Writable().Expect("head -c 1M /dev/zero >file", "")
			exceeds(t, f.Writable(), "head -c 2M /dev/zero >file", sandbox.LimitWrites)
		},
		"usage": func(t *testing.T, f *Fixture) {
			used := func(script string) sandbox.Usage {
				exit, err := f.Prepare().Run(t.Context(), sandbox.Command{Script: script, Dir: sandbox.WorkspaceDir, Timeout: patience})
				f.Must(err)
				return exit.Usage
			}
			// The loop ends when the kernel has counted ten ticks of its time.
			busy := used(`(until read -ra stat </proc/self/stat; ((stat[13] + stat[14] >= 10)); do :; done)
				dd if=/dev/zero of=/dev/null bs=200M count=1 status=none; true`)
			if busy.CPU < 100*time.Millisecond || busy.PeakMemory < 200<<20 || busy.PeakMemory > 220<<20 {
				t.Errorf("a busy command used %+v", busy)
			}
			if idle := used("sleep 0.3"); idle.CPU >= busy.CPU || idle.PeakMemory > 8<<20 {
				t.Errorf("an idle command used %+v", idle)
			}
		},
		"none": func(t *testing.T, f *Fixture) {
			f.Spec.Profile = sandbox.Profile{}
			f.Expect("echo free >/tmp/a; cat /tmp/a", "free\n")
		},
	})
}

// enforcement returns the means by which a limit is held.
func enforcement(t *testing.T, f *Fixture, limit sandbox.Limit) string {
	all := f.Backend.Enforcement()
	i := slices.IndexFunc(all, func(e sandbox.Enforcement) bool { return e.Limit == limit })
	if i < 0 || all[i].By == "" && all[i].Fix == "" {
		t.Fatalf("%+v says nothing of %s", all, limit)
	} else if all[i].By == "" {
		testenv.Unavailable(t, all[i].Fix)
	}
	return all[i].By
}
