//go:build linux

package main

import (
	"fmt"
	"runtime"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/audit/audittest"
	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("audit", func(b *bench) {
	if b.has("clickhouse-server") {
		b.Step(func() { shipping(b) })
		b.Step(func() { auditedLatency(b) })
	}
})

// startClickHouse returns a function that gives the environment for a new database.
func startClickHouse(b *bench) func() []string {
	server, err := clickhousetest.New(stacktest.TempDir(b))
	stacktest.Must(b, err)
	b.Cleanup(server.Kill)
	return func() []string {
		return []string{"SLUICE_AUDIT_CLICKHOUSE_URL=" + server.URL(clickhousetest.NewDatabase())}
	}
}

// shipping has a dispatcher of its own drain the backlog, so that its memory is not the NATS server's.
func shipping(b *bench) {
	var filling perSecond
	b.Step(func() {
		s := stacktest.Start(b, stacktest.Options{})
		filling = throughput(4*runtime.NumCPU(), 3*time.Second, job(s, wire.Intent{Command: "echo hi"}))
	})
	database := startClickHouse(b)
	drain := func(jobs int) (rate perSecond, peak megabytes) {
		b.Step(func() {
			s := stacktest.Start(b, stacktest.Options{Config: "nats: {sync: false}"}) // so that made-up jobs fill it quickly
			conn := s.Conn(keyring.Services, keyring.Dispatcher)
			stacktest.Must(b, audittest.Fill(s.Context(), conn, 0, jobs, time.Now().Add(-time.Hour), time.Now()))
			s.Call(ops.Seal, ops.None{})
			cmd := s.Exec(stacktest.Program(b, "dispatcher"), "--nats", conn.ConnectedUrl())
			cmd.Env = append(cmd.Env, database()...)
			syscall.Sync()
			var dispatcher *stacktest.Process
			took := timed(func() {
				dispatcher = stacktest.Launch(b, cmd, "")
				stacktest.Eventually(b, "the backlog is shipped", func() bool {
					time.Sleep(20 * time.Millisecond)
					status := s.Call(ops.AuditStatus, ops.None{}) // from either dispatcher
					return status.ClickHouse && status.LagEvents == 0
				})
			})
			rate, peak = perSecond(float64(jobs)/took.Seconds()), memory(dispatcher.Pid(), "status", "VmHWM")
		})
		return rate, peak
	}
	_, usual := drain(10_000)
	rate, tenfold := drain(100_000)
	b.atLeast("jobs shipped from a backlog", rate, "jobs run", filling, 20)
	b.atMost("the dispatcher's peak memory with 100,000 jobs behind", tenfold, "with 10,000", usual, 1.5)
}

// auditedLatency takes turns of seconds, not of jobs, so that one side does not meet the other's inserts.
func auditedLatency(b *bench) {
	on := stacktest.Start(b, stacktest.Options{Env: startClickHouse(b)()})
	off := stacktest.Start(b, stacktest.Options{})
	var with, without samples
	for range 4 {
		without = append(without, race(100, refill, job(off, wire.Intent{Command: "echo hi"}))[0]...)
		with = append(with, race(100, refill, job(on, wire.Intent{Command: "echo hi"}))[0]...)
		stacktest.Eventually(b, "the jobs are shipped", func() bool { return on.Call(ops.AuditStatus, ops.None{}).LagEvents == 0 })
	}
	b.atMost("echo hi with ClickHouse, median", with.median(), "without", without.median(), 1.05)
	b.note("p99", fmt.Sprint(show(with.quantile(0.99)), "; without: ", show(without.quantile(0.99))))
}
