// Package audittest makes up jobs, to fill a ledger faster than real ones could.
package audittest

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

// Job returns the events of the nth job, which are the same each time. Of a hundred jobs, about
// three are denied, three wait for approval and thirty change files.
func Job(n int, submitted time.Time) []ledger.Event {
	random := rand.New(rand.NewPCG(uint64(n), 1))
	hex := func() string { return fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()) }
	job := ledger.Job{
		Agent: fmt.Sprintf("agent-%d", int(random.ExpFloat64()*4)%20), ID: fmt.Sprintf("job-%d", n), TraceID: hex(), Digest: hex(),
		Submitted: submitted.UTC(), Intake: uint64(n), Role: "default", Decision: wire.Allow, Policy: "5f0c2a9e71d3", Tier: wire.TierLow,
		Profile: "default", Timeout: wire.DefaultTimeout, Workspace: fmt.Sprintf("shop-%d", n%3), Worker: "worker-1",
		Session: fmt.Sprintf("s%d", n/50), SessionName: fmt.Sprintf("session-%d", n/50),
		Summary: fmt.Sprintf("grep -rn TODO src/pkg%d", n%997),
	}
	outcome := &ledger.Outcome{
		Status: wire.StatusCompleted, ExitCode: new(n % 7 / 6), Stdout: "ok " + hex() + "\n", Backend: "native",
		DurationMS: 1 + int64(random.ExpFloat64()*20), CPUMS: 1, PeakMemory: 3 << 20,
	}
	kind := random.IntN(100)
	switch {
	case kind < 3:
		job.Summary, job.Decision, job.Rules = "sudo make install", wire.Deny, []string{[]string{"privilege", "halt", "system-change"}[n%3], "long-job"}
	case kind < 6:
		host := fmt.Sprintf("api%d.example.com", n%5)
		job.Summary, job.Decision, job.Rules, job.Tier, job.Hosts = "curl https://"+host, wire.Approve, []string{"network"}, wire.TierHigh, []string{host}
		outcome.Connections = []ledger.Connection{{Host: host, Port: 443, Allowed: true, Count: 1}, {Host: "tracker.example.net", Port: 443, Count: 1}}
	case kind < 36:
		path := fmt.Sprintf("src/pkg%d/file%d.go", n%997, n)
		job.Summary, job.Tier, outcome.Applied = "gofmt -w "+path, wire.TierMedium, true
		outcome.Changes, outcome.Totals = []wire.Change{{Path: path, Change: wire.Modified}}, wire.ChangeTotals{Modified: 1}
		if kind < 10 {
			job.Summary, outcome.Changes[0].Change, outcome.Totals = "rm "+path, wire.Deleted, wire.ChangeTotals{Deleted: 1}
		}
	}
	text, _ := json.Marshal(wire.Intent{Command: job.Summary, Session: job.SessionName}) // plain strings

	var events []ledger.Event
	event, now := ledger.Event{Job: job, Intent: string(text)}, job.Submitted
	step := func(after time.Duration, kind ledger.Kind, status wire.Status) {
		event, now = event.Enter(kind, status, ""), now.Add(after)
		event.Version, event.Time, event.Since, event.Nonce = 1, now, now, hex()[:12]
		events = append(events, event)
	}
	switch job.Decision {
	case wire.Deny:
		step(time.Millisecond, ledger.Ended, wire.StatusDenied)
		return events
	case wire.Approve:
		step(time.Millisecond, ledger.Held, wire.StatusAwaitingApproval)
		event.Approver, now = "admin", now.Add(time.Duration(1+n%60)*time.Second)
		if kind == 3 {
			step(0, ledger.Ended, wire.StatusRejected)
			return events
		}
	}
	step(time.Millisecond, ledger.Queued, wire.StatusQueued)
	event.Attempt, event.Instance = 1, "XQ3VJ2M7KD4A"
	step(time.Millisecond, ledger.Started, wire.StatusRunning)
	event.Outcome, event.Committed = outcome, outcome.Applied
	step(time.Duration(outcome.DurationMS)*time.Millisecond, ledger.Ended, wire.StatusCompleted)
	return events
}

// Fill stores the jobs from first up to end in the ledger, as submitted evenly between since and
// until. Their events are interleaved, as those of concurrent jobs are. It needs a service's connection.
func Fill(ctx context.Context, conn *nats.Conn, first, end int, since, until time.Time) error {
	const concurrent, unconfirmed = 8, 2048
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	var running [concurrent][]ledger.Event
	gap := until.Sub(since) / time.Duration(max(end-first, 1))
	var held *nats.Msg // the newest event, which is sent once the next is known
	for n, sent, turn, idle := first, 0, 0, 0; idle < concurrent; turn++ {
		events := &running[turn%concurrent]
		if len(*events) == 0 && n < end {
			*events, n = Job(n, since.Add(gap*time.Duration(n-first))), n+1
		}
		if idle++; len(*events) == 0 {
			continue
		}
		// An acknowledgement now and then keeps the server's queue short.
		if sent++; held != nil && sent%unconfirmed == 0 {
			_, err = js.PublishMsg(ctx, held)
		} else if held != nil {
			err = conn.PublishMsg(held)
		}
		if err != nil {
			return err
		}
		event := (*events)[0]
		held, *events, idle = nats.NewMsg(ledger.JobSubject(event.Agent, event.ID)), (*events)[1:], 0
		if held.Data, err = json.Marshal(event); err != nil {
			return err
		}
	}
	if held != nil {
		_, err = js.PublishMsg(ctx, held)
	}
	return err
}
