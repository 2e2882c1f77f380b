package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/chaos/trial"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

// The short form of `make chaos`. Afterwards each promise is broken on purpose, which its check must notice.
func TestFaultRun(t *testing.T) {
	if reason := trial.Lacks(); reason != "" {
		testenv.Unavailable(t, reason)
	}
	t.Parallel()
	run := trial.Run(t.Context(), t, trial.Options{Jobs: 60, Seed: 1, Quick: true})
	evidence := run.Gather()
	t.Log(run.Summary(evidence))
	for _, check := range trial.Checks {
		if problems := check.Problems(evidence); len(problems) > 0 {
			t.Errorf("broken: %s\n%s", check.Promise, strings.Join(problems, "\n"))
		}
	}
	for _, check := range trial.Checks {
		if reason := dockertest.Lacks(); check.Name == "containers" && reason != "" {
			t.Run(check.Name, func(t *testing.T) { testenv.Unavailable(t, reason) })
			continue
		}
		before := check.Problems(evidence)
		check.Break(run)
		evidence = run.Gather()
		if after := check.Problems(evidence); len(after) <= len(before) {
			t.Errorf("the check %s did not notice that its promise was broken: %q", check.Name, after)
		}
	}
}

func TestAFloodHoldsUpOnlyItsSender(t *testing.T) {
	const backlog = 200
	s := start(t, stacktest.Options{Config: fmt.Sprintf("worker: {slots: 2}\ndispatcher: {backlog: %d}", backlog)})
	s.Sluice("agent", "add", "flooder")
	s.Sluice("pause", "--agent", "flooder")
	flood := func() error {
		job, err := s.Client("flooder").Submit(s.Context(), wire.Intent{Command: "sleep 0.2"})
		if err == nil {
			job.Close()
		}
		return err
	}
	for range backlog {
		stacktest.Must(t, flood())
	}
	holds(t, fmt.Sprint(flood()), "flooder has too many unfinished jobs")
	s.Sluice("resume", "--agent", "flooder")

	// Each of these gets the next free slot, so far fewer of the flood's jobs go ahead of it than wait.
	const turns = 5
	for range turns {
		s.Run("true")
	}
	ended := s.Call(ops.Log, ledger.Query{Agent: "flooder", Status: wire.StatusCompleted}).Jobs
	if len(ended) == 0 || len(ended) > backlog/2 {
		t.Fatalf("%d of the flood's %d jobs ended while another agent ran %d", len(ended), backlog, turns)
	}
}

func TestAnOperatorsUndoPassesAFlood(t *testing.T) {
	s := start(t, stacktest.Options{})
	harm := s.Run("touch harm")
	js, err := jetstream.New(s.Conn(keyring.Services, keyring.Dispatcher))
	stacktest.Must(t, err)
	consumer, err := js.Consumer(s.Context(), bus.IntakeName("default"), bus.IntakeConsumer)
	stacktest.Must(t, err)
	config := consumer.CachedInfo().Config
	config.MaxAckPending = 2 // stands in for bus.MaxOpenJobs
	_, err = js.UpdateConsumer(s.Context(), bus.IntakeName("default"), config)
	stacktest.Must(t, err)
	s.Sluice("pause", "--agent", "default")
	for range 2 * config.MaxAckPending {
		s.Submit(wire.Intent{Command: "true"}).Close()
	}
	s.Sluice("undo", harm.ID, "--operator", "admin")
	equal(t, s.Read("harm"), stacktest.Absent)
}

func TestMalformedMessagesBlockNoQueue(t *testing.T) {
	s := start(t, stacktest.Options{})
	agent, service := s.Conn(keyring.Agents, "default"), s.Conn(keyring.Services, keyring.Dispatcher)
	junk := []string{
		"", "null", "{", "[]", "{}", "\xff\x00\xfe", `{"command": 1}`, `{"command": "a", "command": "b"}`, `{"command": "\ud800"}`,
		`{"command": "true", "timeout": 1e999}`, strings.Repeat("[", 100_000), strings.Repeat(`{"a":`, 20_000),
		strings.Repeat("\x01", wire.MaxIntentBytes), // six times as large once it is escaped in the ledger
	}
	for i, text := range junk {
		holds(t, request(t, agent, fmt.Sprint("sluice.intents.default.junk", i), text, wire.HeaderTraceParent, "\xff-\xff", wire.HeaderWorkspace, "*"), `"seq"`)
		if len(text) > 1000 {
			continue
		}
		for _, verb := range []string{"get", "frames", "cancel", "diff", "undo", "check", "upload", "nonsense"} {
			holds(t, request(t, agent, "sluice.api.default."+verb, text), "{")
		}
		for _, verb := range []workorder.Verb{workorder.VerbOffer, workorder.VerbStop, workorder.VerbDiff, "nonsense"} {
			stacktest.Must(t, service.Publish(workorder.Subject(stacktest.Worker, verb), []byte(text)))
		}
		stacktest.Must(t, service.Publish(wire.ReplySubject("default", "after"), []byte(text)))
		stacktest.Must(t, service.Publish(ledger.JobSubject("nobody", "junk"), []byte(text)))
	}
	for _, header := range []string{jetstream.MsgRollup, jetstream.MsgTTLHeader, jetstream.ScheduleHeader} {
		holds(t, request(t, agent, "sluice.intents.default.header", `{"command": "touch never"}`, header, "all"), `"error"`)
	}
	stacktest.Must(t, agent.PublishMsg(&nats.Msg{Subject: "sluice.intents.default." + strings.Repeat("x", 1000), Data: []byte("{}")}))

	equal(t, s.Expect(s.Do(wire.Intent{ID: "after", Command: "ls; echo ran"}), wire.StatusCompleted, "").Stdout, "ran\n")
	for i := range junk {
		s.AwaitStatus(fmt.Sprint("junk", i), wire.StatusInvalid)
	}
	replayed, err := s.Client("default").Attach(s.Context(), "after", 1)
	stacktest.Must(t, err)
	equal(t, s.Result(replayed).Stdout, "ran\n")
}

func TestOneMachineOutlivesAFullDisk(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can mount a small file system")
	}
	disk := stacktest.NewDisk(t, 64<<20)
	s := start(t, stacktest.Options{Env: []string{"SLUICE_STATE=" + disk.Dir}})
	s.State = disk.Dir
	s.Run("echo before >> log")
	running := s.Submit(wire.Intent{Command: "until test -e go; do sleep 0.05; done; echo ended"})
	s.AwaitStatus(running.ID(), wire.StatusRunning)

	// Each intent is sent once. Whichever is acknowledged must end.
	var acknowledged []*client.Job
	disk.Fill(func() bool {
		s.Write("go", "")
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if job, err := s.Client("default").Submit(ctx, wire.Intent{Command: "true " + strings.Repeat("x", 5000)}); err == nil {
			acknowledged = append(acknowledged, job)
		}
		return strings.Contains(s.Output(), "NATS cannot write")
	})
	s.Await("can write again")
	equal(t, s.Result(running).Stdout, "ended\n")
	equal(t, slices.ContainsFunc(acknowledged, func(job *client.Job) bool { return !s.Result(job).Status.Final() }), false)
	s.Run("echo after >> log")
	equal(t, s.Read("log"), "before\nafter\n")
}
