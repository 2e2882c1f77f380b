package e2e

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

func collect(t *testing.T, s *stacktest.Stack, job *client.Job) (frames []wire.Frame) {
	t.Helper()
	for frame, err := range job.Frames(s.Context()) {
		stacktest.Must(t, err)
		frames = append(frames, frame)
	}
	return frames
}

// request sends text as a program with only a NATS client would.
func request(t *testing.T, conn *nats.Conn, subject, text string, header ...string) string {
	t.Helper()
	msg := nats.NewMsg(subject)
	msg.Data = []byte(text)
	for i := 0; i < len(header); i += 2 {
		msg.Header.Set(header[i], header[i+1])
	}
	reply, err := conn.RequestMsg(msg, time.Minute)
	stacktest.Must(t, err)
	return string(reply.Data)
}

func steps(s *stacktest.Stack, id string) string {
	var kinds []string
	for _, event := range s.Call(ops.History, ops.Job{Agent: keyring.DefaultAgent, ID: id}) {
		kinds = append(kinds, string(event.Kind))
	}
	return strings.Join(kinds, " ")
}

func TestContractOverPlainNATS(t *testing.T) {
	s := start(t, stacktest.Options{})
	conn := s.Conn(keyring.Agents, "default")
	replies, err := conn.SubscribeSync("sluice.replies.default.one")
	stacktest.Must(t, err)
	holds(t, request(t, conn, "sluice.intents.default.one", `{"command": "printf 'a\\xff' | tee f"}`), `"seq":1`)
	var live []string
	for _, want := range []string{`"status":"queued"`, `"status":"running"`, `"stream":"stdout"`} {
		msg, err := replies.NextMsg(time.Minute)
		stacktest.Must(t, err)
		live = append(live, string(msg.Data))
		holds(t, string(msg.Data), want, fmt.Sprintf(`"seq":%d`, len(live)))
	}
	s.AwaitStatus("one", wire.StatusCompleted)
	holds(t, request(t, conn, "sluice.api.default.frames", `{"id": "one", "seq": 2}`), `{"frames":[`+live[1]+","+live[2])
	holds(t, request(t, conn, "sluice.api.default.get", `{"id": "one"}`), `"type":"result"`, `"exit_code":0`, `"applied":true`, `"backend":"native"`)
	holds(t, request(t, conn, "sluice.api.default.diff", `{"id": "one"}`), "base64")
	holds(t, request(t, conn, "sluice.api.default.undo", `{"id": "one"}`), `"status":"completed"`, `{"path":"f","change":"deleted"}`)
	holds(t, request(t, conn, "sluice.api.default.run", `{"command": "echo hi"}`), `"stdout":"hi\n"`, `"tier":"low"`, `"rules":[]`, `"changes":[]`)
	holds(t, request(t, conn, "sluice.api.default.run", `{"command": "sudo ls"}`), `"status":"denied"`, `"exit_code":null`)
	holds(t, request(t, conn, "sluice.api.default.check", `{"command": "sudo ls"}`), `"decision":"deny"`)
	holds(t, request(t, conn, "sluice.api.default.get", `{"id": "none"}`), `"not_found"`)
	holds(t, request(t, conn, "sluice.api.default.get", `{"id": ">"}`), `"bad_request"`)
	holds(t, request(t, conn, "sluice.api.default.approve", `{"id": "one"}`), `"bad_request"`)

	// Junk ends as its own job, and holds up no other.
	request(t, conn, "sluice.intents.default.junk", "\xff\x00")
	request(t, conn, "sluice.intents.default.b@d", `{"command": "touch never"}`)
	s.AwaitStatus("junk", wire.StatusInvalid)
	equal(t, s.Run("ls").Stdout, "")
}

func TestAnIDRunsOnce(t *testing.T) {
	s := start(t, stacktest.Options{})
	conn := s.Conn(keyring.Agents, "default")
	const intent = `{"id": "once", "command": "echo ran | tee -a log"}`
	for range 3 {
		request(t, conn, "sluice.intents.default.once", intent)
	}
	first := request(t, conn, "sluice.api.default.run", intent)
	request(t, conn, "sluice.intents.default.once", `{"command": "echo other >> log"}`)
	holds(t, request(t, conn, "sluice.api.default.run", `{"id": "once", "command": "echo other >> log"}`), `"status":"invalid"`)

	s.Stop(syscall.SIGKILL)
	s.Up()
	equal(t, request(t, conn, "sluice.api.default.run", intent), first)
	equal(t, submit(t, s, intent).Stdout, "ran\n")
	s.Run("touch later")
	equal(t, s.Read("log"), "ran\n")
	equal(t, strings.Count(steps(s, "once"), "started"), 1)
}

func TestAgentsAreKeptApart(t *testing.T) {
	s := start(t, stacktest.Options{})
	s.Sluice("agent", "add", "other")
	own, other := s.Conn(keyring.Agents, "default"), s.Conn(keyring.Agents, "other")
	overheard, err := other.SubscribeSync("sluice.replies.default.>")
	stacktest.Must(t, err)
	steered, err := own.SubscribeSync("sluice.replies.default.steered")
	stacktest.Must(t, err)

	// The same message id and job id, sent first by another agent, suppress nothing.
	request(t, other, "sluice.intents.other.same", `{"command": "echo theirs"}`, "Nats-Msg-Id", "m1")
	lacks(t, request(t, own, "sluice.intents.default.same", `{"command": "echo mine"}`, "Nats-Msg-Id", "m1"), "duplicate")
	equal(t, s.AwaitStatus("same", wire.StatusCompleted).Stdout, "mine\n")

	mine := s.Run("touch f")
	held := s.Submit(wire.Intent{ID: "held", Command: "true", RiskLevel: wire.RiskHigh})
	defer held.Close()
	for _, verb := range []string{"get", "frames", "cancel", "diff", "undo"} {
		holds(t, request(t, other, "sluice.api.other."+verb, `{"id": "`+mine.ID+`"}`), "no job")
	}
	for subject, text := range map[string]string{
		"sluice.intents.default.forged": `{"command": "touch forged"}`,
		"sluice.api.default.cancel":     `{"id": "held"}`,
		"sluice.ops.admin.approve":      `{"agent": "default", "id": "held"}`,
		"sluice.ops.other.approve":      `{"agent": "default", "id": "held"}`,
		"$JS.API.STREAM.LIST":           "",
	} {
		if reply, err := other.Request(subject, []byte(text), 100*time.Millisecond); err == nil {
			t.Errorf("%s answered %s", subject, reply.Data)
		}
	}
	for _, subject := range []string{"sluice.intents.other.steer", "sluice.api.other.run"} {
		for _, reply := range []string{"sluice.replies.default.steered", "sluice.intents.default.steered", "sluice.ledger.job.default.steered"} {
			stacktest.Must(t, other.PublishRequest(subject, reply, []byte(`{"command": "true"}`)))
		}
	}
	theirs, err := s.Client("other").Run(s.Context(), wire.Intent{Command: "ls", Workspace: "project"})
	stacktest.Must(t, err)
	s.Expect(theirs, wire.StatusDenied, "no access")

	holds(t, request(t, other, "sluice.api.other.run", `{"command": "ls", "workspace": "project"}`, "Sluice-Warrant", "admin.00"), "no access")
	equal(t, ids(t, s.Sluice("log", "--json", "--agent", "default")), "held "+mine.ID+" same")
	s.AwaitStatus("held", wire.StatusAwaitingApproval)
	for _, subscription := range []*nats.Subscription{overheard, steered} {
		if msg, err := subscription.NextMsg(0); err == nil {
			t.Errorf("%s received %s", subscription.Subject, msg.Data)
		}
	}

	s.Sluice("workspace", "add", ".", "--agents", "other")
	equal(t, s.Sluice("run", "--agent", "other", "--", "ls"), "f\n")
	s.Sluice("workspace", "remove", "project", "--agents", "other")
	holds(t, s.Try("run", "--agent", "other", "--", "ls").Stderr, "no access")
}

func TestAddingAgentsDisturbsNoOther(t *testing.T) {
	t.Parallel()
	s := stacktest.Start(t, stacktest.Options{})
	var adding sync.WaitGroup
	var added atomic.Bool
	defer adding.Wait()
	adding.Go(func() {
		defer added.Store(true)
		for i := range 6 {
			s.Sluice("agent", "add", fmt.Sprint("new", i))
		}
	})
	for c := s.Client(keyring.DefaultAgent); !added.Load(); {
		session := shell{s, c, client.NewID()}
		session.prints("echo hi", "hi\n")
		session.close()
	}
}

func TestJobsSurviveACrash(t *testing.T) {
	s := start(t, stacktest.Options{})
	loud := s.AddWorkspace(t)
	const untilGo = "test -e go || sleep 600; "
	silent := s.Submit(wire.Intent{ID: "silent", Command: untilGo + "echo once >> log"})
	queued := s.Submit(wire.Intent{ID: "queued", Command: "echo next >> log"})
	streamed := loud.Submit(wire.Intent{ID: "streamed", Command: "touch partial; echo begun; sleep 600"})
	held := s.Submit(wire.Intent{ID: "held", Command: "echo approved", RiskLevel: wire.RiskHigh})
	stacktest.Eventually(t, "both run", func() bool {
		return strings.Contains(steps(s, "streamed"), "streaming") && strings.Contains(steps(s, "silent"), "started")
	})
	s.AwaitStatus("held", wire.StatusAwaitingApproval)

	s.Stop(syscall.SIGKILL)
	s.Write("go", "")
	s.Up()
	s.Expect(s.Result(silent), wire.StatusCompleted, "")
	s.Expect(s.Result(queued), wire.StatusCompleted, "")
	equal(t, s.Bash("sort log"), "next\nonce\n")
	equal(t, steps(s, "silent"), "queued started queued started committing ended")

	frames := collect(t, loud, streamed)
	s.Expect(*frames[len(frames)-1].Result, wire.StatusInterrupted, "nothing was applied")
	equal(t, frames[2].Text, "begun\n")
	equal(t, loud.Read("partial"), stacktest.Absent)

	s.Sluice("approve", "held")
	equal(t, s.Result(held).Stdout, "approved\n")
}

func TestAJobIsTriedThreeTimes(t *testing.T) {
	s := start(t, stacktest.Options{})
	job := s.Submit(wire.Intent{ID: "doomed", Command: "sleep 600"})
	for attempt := 1; attempt <= 3; attempt++ {
		stacktest.Eventually(t, "it runs again", func() bool { return strings.Count(steps(s, "doomed"), "started") == attempt })
		s.Stop(syscall.SIGKILL)
		s.Up()
	}
	s.Expect(s.Result(job), wire.StatusInterrupted, "attempt 3")
}

// Each job changes many files at once, so a kill that falls in a commit would leave them unequal.
func TestCommitsAreWholeThroughKills(t *testing.T) {
	s := start(t, stacktest.Options{})
	var jobs []*client.Job
	for round := range 4 {
		for i := range 4 {
			id := fmt.Sprint("j", round*4+i+10)
			jobs = append(jobs, s.Submit(wire.Intent{ID: id, Command: "for f in f{1..200}; do echo " + id + " >> $f; done"}))
		}
		last := s.Read("f1")
		for deadline := time.Now().Add(time.Minute); s.Read("f1") == last && time.Now().Before(deadline); {
			time.Sleep(50 * time.Microsecond)
		}
		s.Stop(syscall.SIGKILL)
		s.Up()
	}
	var applied []string
	for _, job := range jobs {
		if result := s.Result(job); result.Applied {
			applied = append(applied, result.ID+"\n")
		}
		equal(t, strings.Count(steps(s, job.ID()), "ended"), 1)
	}
	equal(t, s.Bash("sort f1"), strings.Join(applied, ""))
	equal(t, s.Bash("ls -A | wc -l; md5sum f* | cut -c-32 | uniq | wc -l"), "200\n1\n")
}

func TestDrain(t *testing.T) {
	s := start(t, stacktest.Options{Config: "worker: {slots: 1}"})
	running := s.Submit(wire.Intent{ID: "running", Command: "until test -e go; do sleep 0.05; done; echo done"})
	waiting := s.Submit(wire.Intent{ID: "waiting", Command: "echo later"})
	s.AwaitStatus("running", wire.StatusRunning)
	s.Signal(syscall.SIGTERM)
	stacktest.Eventually(t, "it drains", func() bool { return s.Call(ops.Workers, ops.None{})[0].Draining })
	s.AwaitStatus("waiting", wire.StatusQueued)
	s.Write("go", "")
	equal(t, s.Wait(), 0)
	s.Up()
	equal(t, s.Result(running).Stdout, "done\n")
	equal(t, s.Result(waiting).Stdout, "later\n")
}

func TestWaitsExpireAndBacklogIsBounded(t *testing.T) {
	s := start(t, stacktest.Options{Config: "dispatcher: {queue_timeout: 1s, approval_timeout: 1s, backlog: 2}"})
	s.Sluice("pause")
	queued, held := s.Submit(wire.Intent{Command: "true"}), s.Submit(wire.Intent{Command: "true", RiskLevel: wire.RiskHigh})
	_, err := s.Client("default").Submit(s.Context(), wire.Intent{Command: "true"})
	equal(t, rpc.HasCode(err, wire.ErrorUnavailable), true)
	holds(t, err.Error(), "too many unfinished jobs")
	s.Expect(s.Result(queued), wire.StatusExpired, "no worker started")
	s.Expect(s.Result(held), wire.StatusExpired, "no operator approved")
}

func TestALateClientGetsEveryFrame(t *testing.T) {
	s := start(t, stacktest.Options{})
	const command = "for i in 1 2 3; do seq 200000; echo $i >&2; sleep 0.05; done"
	unread := s.Submit(wire.Intent{ID: "job", Command: command})
	s.AwaitStatus("job", wire.StatusCompleted)
	live := collect(t, s, unread)
	for _, from := range []int{1, len(live) / 2, len(live)} {
		job, err := s.Client("default").Attach(context.Background(), "job", uint64(from))
		stacktest.Must(t, err)
		got, _ := json.Marshal(collect(t, s, job))
		want, _ := json.Marshal(live[from-1:])
		equal(t, string(got) == string(want), true)
	}
	equal(t, len(s.Call(ops.Log, ledger.Query{}).Jobs), 1)
}
