//go:build linux

package main

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/frames"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/stacktest/fleet"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

var _ = topic("queue", func(b *bench) {
	for _, nodes := range []int{1, 3} {
		b.Step(func() { queueAlone(b, nodes) })
	}
})

// queueAlone finds the fleet's ceiling: real NATS servers and a dispatcher, and a worker that runs nothing.
func queueAlone(b *bench, nodes int) {
	const callersPerAgent, period = 8, 4 * time.Second
	agents := []string{keyring.DefaultAgent, "b", "c", "d", "e", "f", "g", "h"}
	f := fleet.Start(b, fleet.Options{Nodes: nodes, Agents: agents})
	dispatcher := f.Dispatcher("dispatcher")
	idleWorker(b, f)
	callers := make(chan func(), callersPerAgent*len(agents))
	what := fmt.Sprintf("NATS servers: %d", nodes)
	in := wire.Intent{Command: "echo hi"}
	b.note(what+"; one job, median", race(200, time.Millisecond, job(f.Stack, in))[0].median())
	for _, count := range []int{1, len(agents)} {
		for _, agent := range agents[len(callers)/callersPerAgent : count] {
			f.Sluice("agent", "add", agent)
			for range callersPerAgent {
				callers <- agentsJob(f.Stack, agent, in)
			}
		}
		used := func() (servers, judging time.Duration) {
			for _, node := range f.Nodes {
				servers += processorTime(b, node.Pid())
			}
			return servers, processorTime(b, dispatcher.Pid())
		}
		serversBefore, judgingBefore := used()
		rate := throughput(len(callers), period, func() {
			call := <-callers
			defer func() { callers <- call }()
			call()
		})
		servers, judging := used()
		jobs := time.Duration(float64(rate) * period.Seconds())
		b.note(fmt.Sprintf("%s; agents: %d", what, count), fmt.Sprint(rate, "; processor time a job: ",
			show((servers-serversBefore)/jobs), " in NATS, ", show((judging-judgingBefore)/jobs), " in the dispatcher"))
	}
}

// idleWorker writes what a worker writes for a job that only reads, and starts no sandbox.
func idleWorker(b *bench, f *fleet.Fleet) {
	const name = "idle"
	ctx, conn := context.Background(), f.Conn(keyring.Services, keyring.Worker)
	streams, err := bus.Open(ctx, conn, len(f.Nodes))
	stacktest.Must(b, err)
	events, replies := ledger.New(streams), frames.New(streams)
	_, err = conn.Subscribe(workorder.Subject(name, workorder.VerbOffer), func(msg *nats.Msg) {
		go func() {
			var offer workorder.Offer
			stacktest.Must(b, json.Unmarshal(msg.Data, &offer))
			event := offer.Event
			event.Revision, event.Worker = offer.Revision, name
			if event = event.Enter(ledger.Started, wire.StatusRunning, ""); events.Append(ctx, &event) != nil {
				return // it was offered twice
			}
			replies.Tell(event)
			replies.Send(event.Agent, event.ID, wire.Frame{Type: wire.FrameOutput, Seq: event.Frame + 1, Stream: wire.Stdout, Text: "hi\n"})
			event.Frame++
			event = event.Enter(ledger.Ended, wire.StatusCompleted, "")
			event.Outcome = &ledger.Outcome{Status: event.Status, ExitCode: new(0), Stdout: "hi\n"}
			stacktest.Must(b, events.Append(ctx, &event))
			replies.Tell(event)
			stacktest.Must(b, conn.Publish(offer.Receipt, []byte("+ACK")))
		}()
	})
	stacktest.Must(b, err)
	known, err := registry.Open(ctx, streams, slog.Default())
	stacktest.Must(b, err)
	defer known.Close()
	// One heartbeat will do, since a silent worker gets offers while there is no other.
	stacktest.Must(b, known.Workers.Put(ctx, name, registry.Worker{
		Name: name, Tiers: []wire.Tier{wire.TierLow}, Profiles: []string{config.DefaultProfile}, Slots: 1, Seen: time.Now(),
	}))
}

// processorTime is what a process has used so far.
func processorTime(b *bench, pid int) time.Duration {
	const userTicks, tick = 11, 10 * time.Millisecond // the field is counted from the one after the name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	stacktest.Must(b, err)
	_, fields, _ := strings.CutLast(string(stat), ") ")
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(fields)[userTicks:], " "), &user, &system)
	stacktest.Must(b, err)
	return (user + system) * tick
}
