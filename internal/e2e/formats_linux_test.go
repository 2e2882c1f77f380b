package e2e

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var newFixture = flag.String("fixture", "", "add the state folder testdata/state/`NAME`.tar.gz, as this code writes it")

// ageless keeps what a fixture holds from expiring.
const ageless = `
dispatcher: {approval_timeout: 36500d}
sessions: {retention: 36500d}
undo: {max_age: 36500d}
audit: {keep: 36500d}
`

// Each fixture is a state folder with its workspace. One is added when a format changes, and none is ever replaced.
func TestStoredStateStillOpens(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(stacktest.Root(t), "testdata", "state")
	if *newFixture != "" {
		recordFixture(t, filepath.Join(folder, *newFixture+".tar.gz"))
	}
	fixtures, _ := filepath.Glob(filepath.Join(folder, "*.tar.gz"))
	equal(t, len(fixtures) > 0, true)
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			s := openFixture(t, fixture)
			equal(t, s.Do(fixtureEdit).Stdout, "edited\n") // the stored result
			holds(t, s.Sluice("diff", "edit"), "-old", "+new", "-gone")
			holds(t, s.Sluice("diff", "dry"), "+unapplied")
			holds(t, s.Sluice("agent", "list"), "coder")
			s.Expect(s.Do(wire.Intent{Command: "sort kept"}), wire.StatusDenied, "a test")
			equal(t, s.Do(wire.Intent{Session: "work", Command: `echo "$GREETING ${PWD##*/}"`}).Stdout, "hello sub\n")
			s.Sluice("approve", "held")
			equal(t, s.AwaitStatus("held", wire.StatusCompleted).Stdout, "approved\n")
			s.Undo("edit")
			equal(t, s.Bash("ls; cat kept removed"), "kept\nremoved\nsub\nold\ngone\n")
			s.Call(ops.Seal, ops.None{})
			s.Sluice("audit", "verify")
		})
	}
}

var fixtureEdit = wire.Intent{ID: "edit", Command: "echo new > kept; rm removed; echo made > added; echo edited"}

func recordFixture(t *testing.T, path string) {
	if _, err := os.Stat(path); err == nil {
		t.Fatalf("%s exists", path)
	}
	s := stacktest.Start(t, stacktest.Options{Config: ageless})
	s.Bash("echo old > kept; echo gone > removed; mkdir sub")
	s.Sluice("agent", "add", "coder")
	s.Sluice("policy", "apply", s.Write("../p.yaml", "rules: [{name: no-sort, decision: deny, reason: a test, match: {programs: [sort]}}]"))
	s.Expect(s.Do(fixtureEdit), wire.StatusCompleted, "")
	s.Sluice("run", "--id", "dry", "--apply", "never", "--", "echo unapplied > dry")
	s.Expect(s.Do(wire.Intent{Session: "work", Command: "cd sub; export GREETING=hello"}), wire.StatusCompleted, "")
	s.Submit(wire.Intent{ID: "held", Command: "echo approved", RiskLevel: wire.RiskHigh}).Close()
	s.AwaitStatus("held", wire.StatusAwaitingApproval)
	s.Call(ops.Seal, ops.None{})
	equal(t, s.Stop(syscall.SIGTERM), 0)
	s.Write("../origin", s.Workspace)
	s.Bash("rm -r ../state/{agents,operators,services,stack.json}; tar -C .. --xattrs --sparse -czf " + path + " origin state project")
}

// openFixture moves the workspace too, whose path names its undo records' folder.
func openFixture(t *testing.T, fixture string) *stacktest.Stack {
	o := stacktest.Options{Config: ageless}
	if os.Geteuid() == 0 {
		o.UID = unprivileged // whoever recorded it, the test is then the same for all
	}
	s := stacktest.New(t, o)
	archive, err := os.ReadFile(fixture)
	stacktest.Must(t, err)
	s.Bash("tar -C .. --xattrs -xpzf " + s.Write("../fixture.tar.gz", string(archive)))
	origin := s.Read("../origin")
	history := func(workspace string) string {
		return filepath.Join(s.State, "worker", "history", fmt.Sprintf("%x", sha256.Sum256([]byte(workspace)))[:16])
	}
	stacktest.Must(t, os.Rename(history(origin), history(s.Workspace)))
	s.Write(savedWorkspaces, strings.ReplaceAll(s.Read(savedWorkspaces), origin, s.Workspace))
	s.Up()
	return s
}

const savedWorkspaces = "../state/worker/workspaces.json"

func TestNewerFormatsAreRefused(t *testing.T) {
	const refusal = "from a newer Sluice"
	s := start(t, stacktest.Options{})
	s.Sluice("run", "--id", "job", "--session", "work", "--", "touch f")
	js, err := jetstream.New(s.Conn(keyring.Services, keyring.Dispatcher))
	stacktest.Must(t, err)
	newer := strings.NewReplacer(`"v":1`, `"v":99`).Replace
	rewrite := func(name, subject string) {
		stream, err := js.Stream(s.Context(), name)
		stacktest.Must(t, err)
		last, err := stream.GetLastMsgForSubject(s.Context(), subject)
		stacktest.Must(t, err)
		_, err = js.Publish(s.Context(), last.Subject, []byte(newer(string(last.Data))))
		stacktest.Must(t, err)
	}
	s.Sluice("run", "--session", "work", "--", "true") // by whose end the first job has left its intake
	rewrite("SLUICE_SESSIONS", "sluice.sessions.default.*.state")
	holds(t, s.Try("run", "--session", "work", "--", "true").Stderr, refusal)
	rewrite("SLUICE_LEDGER", ledger.JobSubject("default", "job"))
	holds(t, s.Try("run", "--id", "job", "--", "true").Stderr, refusal)
	s.Stop(syscall.SIGTERM)

	saved := s.Read(savedWorkspaces)
	s.Write(savedWorkspaces, newer(saved))
	holds(t, s.Try("up").Stderr, "workspaces.json", refusal)
	s.Write(savedWorkspaces, saved)
	s.Up()
	rewrite("KV_SLUICE_CONTROL", bus.KeySubject("SLUICE_CONTROL", "installation"))
	s.Stop(syscall.SIGTERM)
	holds(t, s.Try("up").Stderr, "registry", refusal)
}
