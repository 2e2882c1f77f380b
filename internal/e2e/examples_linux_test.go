package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
)

// checkAgentExample runs an agent that keeps a change only if its test passes.
func checkAgentExample(t *testing.T, s *stacktest.Stack, agent string, program ...string) {
	s.Sluice("agent", "add", agent, "--workspace", filepath.Base(s.Workspace))
	try := func(change, test string) stacktest.Output {
		args := append(program[1:len(program):len(program)], keyring.Keyring{State: s.State}.Path(keyring.Agents, agent), change, test)
		return stacktest.Capture(t, s.Exec(program[0], args...))
	}
	equal(t, try("echo good > f", "grep good f"), stacktest.Output{Stdout: "good\nkept\n"})
	failed := try("echo bad > f", "grep good f")
	holds(t, failed.Stdout, "not kept")
	equal(t, failed.Code, 1)
	equal(t, s.Read("f"), "good\n")
}

func checkTypeScriptExample(t *testing.T, s *stacktest.Stack) {
	checkAgentExample(t, s, "in-typescript", "node", filepath.Join(nodeProject(t, "examples/typescript", "@nats-io/transport-node"), "agent.ts"))
}

func checkGoExample(t *testing.T, s *stacktest.Stack) {
	program := filepath.Join(t.TempDir(), "agent")
	stacktest.Succeed(t, exec.Command("go", "build", "-C", stacktest.Root(t), "-o", program, "./examples/go"))
	checkAgentExample(t, s, "in-go", program)
}

func exampleScript(t *testing.T, s *stacktest.Stack, script string, args ...string) stacktest.Output {
	cmd := s.Exec(filepath.Join(stacktest.Root(t), "examples", script), args...)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(stacktest.Program(t, "sluice"))+":"+os.Getenv("PATH"))
	return stacktest.Capture(t, cmd)
}

func checkPipelineExample(t *testing.T, s *stacktest.Stack) {
	artifacts := t.TempDir()
	audit := filepath.Join(artifacts, "audit.jsonl")
	denied := exampleScript(t, s, "ci/step.sh", artifacts, "touch built", "sudo make install", "touch later")
	equal(t, denied.Code, 126)
	holds(t, denied.Stderr, "privilege")
	equal(t, s.Read("built")+s.Read("later"), stacktest.Absent)
	holds(t, s.Bash("cat "+audit), "sudo make install")
	s.Sluice("audit", "verify", audit)

	equal(t, exampleScript(t, s, "ci/step.sh", artifacts, "rev <<< pipeline").Code, 126)
	lacks(t, s.Sluice("approvals"), "pipeline")
}

func TestPairExample(t *testing.T) {
	t.Parallel()
	output := exampleScript(t, stacktest.New(t, stacktest.Options{}), "pair/pair.sh")
	want := "coder, first-try: 0\ntester, first-test: 2\ncoder, weaken-test: 126\ncoder, fix: 0\n12\ntester, second-test: 0\n"
	holds(t, strings.ReplaceAll(output.Stdout, "exit status ", "")+output.Stderr, want, "+total() { echo $(($1 * $2)); }", "holds: Makefile src\n")
	equal(t, output.Code, 0)
}
