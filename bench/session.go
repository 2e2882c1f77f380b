//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var (
	_ = topic("session", sessionLatency)
	_ = topic("idle-sessions", idleSessions)
	_ = topic("background", idleBackground)
)

func startInBackground(s *stacktest.Stack, session string) {
	s.Expect(s.Result(s.Submit(wire.Intent{Command: "sleep 600", Session: session, Background: true})), wire.StatusRunning, "")
}

func sessionLatency(b *bench) {
	s := stacktest.Start(b, stacktest.Options{})
	startInBackground(s, "busy")
	for _, command := range []string{"echo hi", "/bin/echo $RANDOM > f", "cd /tmp && echo hi"} {
		in := func(session string) func() { return job(s, wire.Intent{Command: command, Session: session}) }
		times := race(200, refill, in(""), in("plain"), in("busy"))
		b.atMost(command+", in a session", times[1].median(), "without", times[0].median(), 1.3)
		b.atMost(command+", beside a background job", times[2].median(), "without", times[1].median(), 1.5)
	}
}

// descendants counts the processes below one.
func descendants(s *stacktest.Stack, pid string) int {
	count := 0
	for child := range strings.FieldsSeq(stacktest.Capture(s.T, s.Exec("pgrep", "-P", pid)).Stdout) {
		count += 1 + descendants(s, child)
	}
	return count
}

func idleSessions(b *bench) {
	const sessions = 10_000
	s := stacktest.Start(b, stacktest.Options{})
	c, pid := s.Client(keyring.DefaultAgent), strconv.Itoa(s.Pid())
	s.Run("true")
	time.Sleep(time.Second)
	before, processes := memory(s.Pid(), "status", "VmRSS"), descendants(s, pid)
	for i := range sessions {
		_, err := c.OpenSession(context.Background(), wire.OpenRequest{Session: fmt.Sprint("s", i), WorkingDir: "."})
		stacktest.Must(b, err)
	}
	time.Sleep(time.Second)
	b.atMost("resident memory for 10,000 idle sessions", memory(s.Pid(), "status", "VmRSS")-before, "the target", megabytes(50), 1)
	b.note("processes for them", descendants(s, pid)-processes)
}

// cpuTime sums what the threads of a process, and of Sluice's own below it, have used.
func cpuTime(s *stacktest.Stack) (total time.Duration) {
	script := fmt.Sprintf(`for p in %d $(pgrep -P %[1]d); do cut -d' ' -f1 /proc/$p/task/*/schedstat; done`, s.Pid())
	for field := range strings.FieldsSeq(s.Bash(script)) {
		nanoseconds, _ := strconv.ParseInt(field, 10, 64)
		total += time.Duration(nanoseconds)
	}
	return total
}

func idleBackground(b *bench) {
	const period, jobs = 20 * time.Second, 8
	plain, busy := stacktest.Start(b, stacktest.Options{}), stacktest.Start(b, stacktest.Options{})
	for range jobs {
		startInBackground(busy, "s")
		plain.Run("true")
	}
	time.Sleep(3 * time.Second)
	without, with := cpuTime(plain), cpuTime(busy)
	time.Sleep(period)
	without, with = cpuTime(plain)-without, cpuTime(busy)-with
	b.note("Sluice's CPU with no job", fmt.Sprintf("%.3f%% of a core", 100*without.Seconds()/period.Seconds()))
	b.note("and for each idle background job", fmt.Sprintf("%.3f%% of a core", 100*(with-without).Seconds()/period.Seconds()/jobs))
}
