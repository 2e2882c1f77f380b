package e2e

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

// token looks like a GitHub token. It is in two halves so that scanners leave this file alone.
const token = "ghp_" + "R4nd0mT0kenV4lueF0rTest1ngOnly9zQ7xK"

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func lacks(t *testing.T, text, part string) {
	t.Helper()
	if strings.Contains(text, part) {
		t.Fatalf("%q is in:\n%.3000s", part, text)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// ids returns the id of each JSON line.
func ids(t *testing.T, lines string) string {
	t.Helper()
	var found []string
	for line := range strings.Lines(lines) {
		found = append(found, decode[wire.JobRequest](t, line).ID)
	}
	return strings.Join(found, " ")
}

func submit(t *testing.T, s *stacktest.Stack, text string, flags ...string) wire.Result {
	t.Helper()
	cmd := s.Command(append([]string{"submit", "-"}, flags...)...)
	cmd.Stdin = strings.NewReader(text)
	return decode[wire.Result](t, stacktest.Capture(t, cmd).Stdout)
}

func TestRunGivesWhatBashGives(t *testing.T) {
	s := start(t, stacktest.Options{})
	for _, command := range []string{
		`printf 'a\0b\xff\n'; printf 'warn' >&2; exit 7`,
		`seq 300000`,
		`nonesuch`,
		`echo "$0 $#"; echo ${missing:?gone}`,
		`yes | head -1; echo "${PIPESTATUS[@]}"`,
		`trap 'echo bye' EXIT; pwd; false`,
	} {
		want := stacktest.Capture(t, s.Exec("bash", "-c", command))
		equal(t, s.Try("run", "--", command), want)
	}
	equal(t, s.Sluice("run", "--env", "WHO=you", "--", "echo", "joined", "$WHO"), "joined you\n")

	for _, input := range []string{"short \xff\n", strings.Repeat("long \xff\n", 200_000)} {
		cmd := s.Command("run", "--stdin", "--", "cat")
		cmd.Stdin = strings.NewReader(input)
		equal(t, stacktest.Succeed(t, cmd) == input, true)
	}
}

func TestRunExitStatus(t *testing.T) {
	s := start(t, stacktest.Options{Config: "profiles: {small: {tmp: 1MiB, writes: 1MiB}}"})
	for _, c := range []struct {
		code    int
		message string
		args    []string
	}{
		{124, "timed_out", []string{"--timeout", "0.2", "--", "sleep 60"}},
		{126, "denied", []string{"--", "sudo true"}},
		{126, "invalid", []string{"--apply", "sometimes", "--", "true"}},
		{126, "awaits approval", []string{"--no-wait", "--risk", "high", "--", "true"}},
		{125, "no worker or pool is named", []string{"--target", "elsewhere", "--", "true"}},
		{125, "has a profile named huge", []string{"--profile", "huge", "--", "true"}},
		{125, "tmp limit", []string{"--profile", "small", "--", "head -c 600k /dev/zero | tee /tmp/a > /tmp/b"}},
		{125, "writes limit", []string{"--profile", "small", "--", "for f in a b c; do head -c 600k /dev/urandom > $f; done"}},
		{125, "writes limit", []string{"--profile", "small", "--", "head -c 2M /dev/urandom > a; true"}},
		{125, "writes limit", []string{"--profile", "small", "--", "for f in a b c; do head -c 600k /dev/urandom > $f; done; sleep 60"}},
	} {
		output := s.Try(append([]string{"run"}, c.args...)...)
		holds(t, output.Stderr, c.message)
		equal(t, output.Code, c.code)
	}
	equal(t, s.Bash("ls"), "")
}

func TestInterruptCancelsTheJob(t *testing.T) {
	s := start(t, stacktest.Options{})
	run := stacktest.Launch(t, s.Command("run", "--id", "slow", "--", "touch f; echo begun; sleep 60"), "begun")
	equal(t, run.Stop(syscall.SIGINT), 125)
	equal(t, s.AwaitStatus("slow", wire.StatusCancelled).Stdout, "begun\n")
	equal(t, s.Read("f"), stacktest.Absent)
}

func TestRunSharesAStackOnDemand(t *testing.T) {
	t.Parallel()
	s := stacktest.New(t, stacktest.Options{})
	var group sync.WaitGroup
	failures := make([]error, 4)
	for i := range failures {
		group.Go(func() { failures[i] = s.Command("run", "--", fmt.Sprintf("echo %d >> lines", i)).Run() })
	}
	group.Wait()
	defer s.Up() // which takes over from the stack that they started
	equal(t, fmt.Sprint(failures), "[<nil> <nil> <nil> <nil>]")
	equal(t, s.Bash("sort lines"), "0\n1\n2\n3\n")

	in := func(dir string, args ...string) stacktest.Output {
		cmd := s.Command(args...)
		cmd.Dir, cmd.Env = dir, append(cmd.Env, "HOME="+filepath.Join(s.Dir, "home"))
		return stacktest.Capture(t, cmd)
	}
	below, other := filepath.Dir(s.Write("sub/f", "")), filepath.Dir(s.Write("../other/g", ""))
	equal(t, in(below, "run", "--", "ls; ls ..").Stdout, "f\nlines\nsub\n")
	equal(t, in(other, "run", "--", "ls /workspace").Stdout, "g\n")
	holds(t, in("/", "run", "--", "true").Stderr, "cannot be a workspace")
}

func TestIntentsAsModelsWriteThem(t *testing.T) {
	s := start(t, stacktest.Options{Config: "worker: {pools: [builders]}"})
	s.Bash("mkdir sub && ln -s /etc out")
	fenced := "\ufeffI will look.\r\n```json\r\n{\"command\": \"pwd\", \"timeout\": \"30\", \"risk_level\": \"MEDIUM\", \"working_dir\": \"sub\"}\r\n```\r\n"
	result := submit(t, s, fenced)
	equal(t, fmt.Sprint(result.Status, " ", result.Tier, " ", result.Stdout), "completed medium /workspace/sub\n")

	elsewhere := s.AddWorkspace(t)
	for _, target := range []string{stacktest.Worker, "builders"} {
		result = submit(t, s, fmt.Sprintf(`{"command": "pwd", "target": %q, "working_dir": %q}`, target, elsewhere.Workspace))
		equal(t, result.Stdout, elsewhere.Workspace+"\n")
	}
	for text, message := range map[string]string{
		`{"comand": "ls"}`:                                    `"command"`,
		`{"command": "ls", "command": "pwd"}`:                 "twice",
		`{"command": "ls"} or {"command": "pwd"}`:             "",
		`{"command": "ls", "working_dir": "/etc"}`:            "working_dir",
		`{"command": "ls", "working_dir": "out"}`:             "working_dir",
		`{"command": "` + strings.Repeat("x", 600<<10) + `"}`: "512 KiB",
	} {
		s.Expect(submit(t, s, text), wire.StatusInvalid, message)
	}
	s.Expect(submit(t, s, "just run it with "+token, "--id", "prose"), wire.StatusInvalid, "")
	holds(t, s.Sluice("show", "prose"), "just run it with [redacted:")
}

func TestHistory(t *testing.T) {
	s := start(t, stacktest.Options{})
	s.Sluice("agent", "add", "other")
	s.Sluice("run", "--id", "a", "--", "echo '\033[2J' > f")
	s.Try("run", "--id", "b", "--", "sudo true")
	s.Sluice("run", "--id", "c", "--agent", "other", "--", "cat f")
	for flags, want := range map[string]string{
		"": "c b a", "--agent other": "c", "--agent default": "b a", "--status DENIED": "b", "-n 2": "c b", "--since 1h": "c b a", "--until 1h": "",
	} {
		equal(t, ids(t, s.Sluice(append([]string{"log", "--json"}, strings.Fields(flags)...)...)), want)
	}
	equal(t, decode[wire.Result](t, s.Sluice("show", "--json", "a")).Changes[0], wire.Change{Path: "f", Change: wire.Added})
	holds(t, s.Sluice("show", "a", "--events"), "queued", "started", "committing", "ended")
	holds(t, s.Try("show", "c").Stderr, "no job c")
	for _, args := range [][]string{{"log"}, {"show", "a"}, {"show", "c", "--agent", "other"}} {
		lacks(t, s.Sluice(args...), "\033")
	}
}

func TestSecretsStayOutOfRecordsAndLogs(t *testing.T) {
	const known = "correct-horse-battery-staple"
	s := start(t, stacktest.Options{Env: []string{"DEPLOY_TOKEN=" + known, "SLUICE_LOG_LEVEL=debug"}})
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	run := s.Command("run", "--id", "leak", "--", fmt.Sprintf("echo %s %s $DEPLOY_TOKEN | tee keys; echo ordinary-words", token, known))
	run.Env = append(run.Env, "TRACEPARENT=00-"+trace+"-00f067aa0ba902b7-01")
	output := stacktest.Succeed(t, run)
	equal(t, s.Read("keys"), token+" "+known+"\n")
	equal(t, s.AwaitStatus("leak", wire.StatusCompleted).Redactions, 2)
	holds(t, s.Sluice("diff", "--raw", "leak"), token)
	for _, text := range []string{output, s.Sluice("show", "--json", "leak"), s.Sluice("log"), s.Sluice("diff", "leak"), s.Output()} {
		lacks(t, text, token)
		lacks(t, text, known)
	}
	stacktest.Eventually(t, "the raw intent has left the store", func() bool {
		return stacktest.Capture(t, exec.Command("grep", "-rqF", "-e", token, "-e", known, filepath.Join(s.State, "nats"))).Code == 1
	})

	s.Await("job ended")
	lacks(t, s.Output(), "ordinary-words")
	for line := range strings.Lines(s.Output()) {
		if strings.Contains(line, `"job":"leak"`) {
			holds(t, line, `"trace_id":"`+trace)
		}
	}

	marker, _, _ := strings.Cut(output, "]")
	s.Expect(s.Do(wire.Intent{Command: "echo '" + marker + "]' > keys"}), wire.StatusDenied, "marker")
	s.Expect(s.Do(wire.Intent{Command: "cat > keys", Stdin: marker}), wire.StatusDenied, "marker")
	holds(t, s.Try("cp", s.Write("../edited", marker), ":keys").Stderr, "marker")
	equal(t, s.Read("keys"), token+" "+known+"\n")
}

func TestStateUnderTheWorkspaceIsHidden(t *testing.T) {
	t.Parallel()
	s := stacktest.New(t, stacktest.Options{})
	s.State = filepath.Join(s.Workspace, ".state")
	s.Env = append(s.Env, "SLUICE_STATE="+s.State)
	s.Up()
	for _, command := range []string{"ls -A .state", "touch f; ls -A .state"} {
		equal(t, s.Run(command).Stdout, "")
	}
	s.Do(wire.Intent{Command: "rm -rf .state; mv .state gone"})
	equal(t, s.Run("echo alive").Stdout, "alive\n")
	_, err := os.Stat(filepath.Join(s.State, "agents", "default.json"))
	stacktest.Must(t, err)
}

func TestLiveOutputIsCapped(t *testing.T) {
	s := start(t, stacktest.Options{Config: "output: {live_limit: 64KiB, result_limit: 1KiB}"})
	var text strings.Builder
	var types []wire.FrameType
	var left int64
	for i, frame := range collect(t, s, s.Submit(wire.Intent{Command: "seq 200000"})) {
		equal(t, frame.Seq, uint64(i+1))
		text.Write(frame.Data())
		types, left = append(types, frame.Type), left+frame.Bytes
		if r := frame.Result; r != nil {
			equal(t, r.Truncated && r.StdoutCut > 1e6 && strings.HasPrefix(r.Stdout, "1\n2\n") && strings.HasSuffix(r.Stdout, "\n200000\n"), true)
		}
	}
	equal(t, fmt.Sprint(slices.Compact(types)), "[status output gap output result]")
	equal(t, int64(text.Len())+left, int64(len(s.Bash("seq 200000"))))
}

func TestLimitThatCannotBeEnforcedStopsTheWorker(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can start a user who certainly has no cgroup")
	}
	s := stacktest.New(t, stacktest.Options{UID: unprivileged, Config: "profiles: {default: {cpu: 0.5}}"})
	output := s.Try("up")
	holds(t, output.Stderr, "cpu limit", "cannot enforce")
	equal(t, output.Code, 1)
	holds(t, s.Sluice("doctor"), "fix:")
}
