package cli

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/wire"
)

func runPolicyCommand(t *testing.T, stdin string, args ...string) (string, error) {
	t.Helper()
	t.Setenv("SLUICE_STATE", t.TempDir())
	var out strings.Builder
	root := newRootCommand(&globals{})
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetArgs(append([]string{"policy"}, args...))
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestPolicyCheckPointsIntoTheCommand(t *testing.T) {
	got, err := runPolicyCommand(t, "", "check", "ls\necho é\x1b && reboot; ls")
	want := `deny

halt: it shuts down or reboots the machine (reboot)
  2 | echo é\x1b && reboot; ls
                    ^^^^^^
  Ask an operator.
`
	if err != nil || got != want {
		t.Errorf("got %v and\n%s", err, got)
	}
	if got, _ = runPolicyCommand(t, "", "check", "--json", "--role", "read-only", "--", "rm", "-f", "x"); !strings.HasPrefix(got, `{"decision":"deny"`) {
		t.Errorf("got %s", got)
	}
}

func TestPolicyBatchStaysInStep(t *testing.T) {
	input := "\ufeff" + `{"command":"ls","kind":"x"}` + "\r\n\r\nnot json\n{}\n" + strings.Repeat("x", maxBatchLine+1) + "\n" +
		`{"command":"ls","risk_level":"HIGH"}` + "\n" + `{"command":"make"}`
	out, err := runPolicyCommand(t, input, "check", "--batch", "-")
	if err == nil || !strings.Contains(err.Error(), "line 3") {
		t.Errorf("got error %v", err)
	}
	var got []string
	for line := range strings.Lines(out) {
		var verdict wire.Verdict
		if err := json.Unmarshal([]byte(line), &verdict, json.RejectUnknownMembers(true)); err != nil {
			t.Fatal(err)
		}
		got = append(got, string(verdict.Decision))
	}
	if want := []string{"allow", "deny", "deny", "deny", "approve", "allow"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPolicyInitThenTest(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	if _, err := runPolicyCommand(t, "", "init", file); err != nil {
		t.Fatal(err)
	}
	if _, err := runPolicyCommand(t, "", "init", file); !os.IsExist(err) {
		t.Errorf("a second init gave %v", err)
	}
	if out, err := runPolicyCommand(t, "", "test", file); err != nil || !strings.Contains(out, "2 examples and tests hold") {
		t.Errorf("got %q, %v", out, err)
	}
	if err := os.WriteFile(file, []byte("tests:\n  - {command: ls, expect: deny}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := runPolicyCommand(t, "", "test", file); err == nil || !strings.Contains(err.Error(), "policy.yaml:2:") {
		t.Errorf("got %v", err)
	}
}
