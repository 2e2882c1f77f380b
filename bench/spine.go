//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var (
	_ = topic("latency", latency)
	_ = topic("throughput", sustained)
	_ = topic("cli", wholeProcess)
)

// refill is a rest that lets the pool replace a sandbox, and the kernel tear one down.
const refill = 15 * time.Millisecond

// job returns a function that runs an intent from a client over TCP, from any goroutine.
func job(s *stacktest.Stack, in wire.Intent) func() { return agentsJob(s, keyring.DefaultAgent, in) }

func agentsJob(s *stacktest.Stack, agent string, in wire.Intent) func() {
	c := s.Client(agent)
	return func() {
		result, err := c.Run(context.Background(), in)
		stacktest.Must(s.T, err)
		s.Expect(result, wire.StatusCompleted, "")
	}
}

// process returns a function that runs a program in the workspace, with no pipes to slow it.
func process(s *stacktest.Stack, program string, args ...string) func() {
	model := s.Exec(program, args...)
	return func() {
		cmd := exec.Command(model.Path, args...)
		cmd.Dir, cmd.Env = model.Dir, model.Env
		stacktest.Must(s.T, cmd.Run())
	}
}

func bubblewrap(s *stacktest.Stack, command string, mounts ...string) func() {
	args := strings.Fields("--unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp")
	return process(s, "bwrap", append(append(args, mounts...), "bash", "-c", command)...)
}

func latency(b *bench) {
	if !b.has("bwrap") {
		return
	}
	s := stacktest.Start(b, stacktest.Options{})
	const read, write = "echo hi", "/bin/echo hi > f"
	times := race(300, refill, job(s, wire.Intent{Command: read}), bubblewrap(s, read))
	b.atMost(read+", median", times[0].median(), "bubblewrap", times[1].median(), 0.5)
	b.note(read+", p99", fmt.Sprint(show(times[0].quantile(0.99)), "; bubblewrap: ", show(times[1].quantile(0.99))))

	// Bubblewrap leaves other bytes in f, so that every job has a real change to commit.
	times = race(200, refill, job(s, wire.Intent{Command: write}), bubblewrap(s, "/bin/echo ho > f", "--bind", s.Workspace, s.Workspace))
	b.atMost(write+", committed", times[0].median(), "bubblewrap", times[1].median(), 1)
}

func sustained(b *bench) {
	if !b.has("bwrap") {
		return
	}
	s := stacktest.Start(b, stacktest.Options{})
	const rounds, period = 3, 2 * time.Second
	// Each side gets its best of a few numbers of callers.
	best := func(job func()) (top perSecond) {
		for _, callers := range []int{runtime.NumCPU(), 4 * runtime.NumCPU()} {
			top = max(top, throughput(callers, period, job))
			time.Sleep(period / 4)
		}
		return top
	}
	var ours, peer perSecond
	for range rounds {
		ours += best(job(s, wire.Intent{Command: "echo hi"})) / rounds
		peer += best(bubblewrap(s, "echo hi")) / rounds
	}
	b.atLeast("echo hi, sustained", ours, "bubblewrap", peer, 1)
}

func wholeProcess(b *bench) {
	s := stacktest.Start(b, stacktest.Options{})
	run := process(s, stacktest.Program(b, "sluice"), "run", "--", "echo hi")
	s.Env = append(s.Env, "CODEX_HOME="+stacktest.TempDir(b), "HOME="+stacktest.TempDir(b))
	if b.has("codex") {
		times := race(50, refill, run, process(s, "codex", "sandbox", "--", "bash", "-c", "echo hi"))
		b.atMost("sluice run -- 'echo hi'", times[0].median(), "codex sandbox", times[1].median(), 0.5)
	} else {
		b.note("sluice run -- 'echo hi'", race(50, refill, run)[0].median())
	}
	if b.has("srt") {
		times := race(10, refill, run, process(s, "srt", "-c", "echo hi"))
		b.note("the same", fmt.Sprint(show(times[0].median()), "; sandbox-runtime: ", show(times[1].median())))
	}
}
