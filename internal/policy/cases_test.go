package policy

import (
	"encoding/json/v2"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/wire"
)

type labelledCase struct {
	Command, Kind, Expect string
	// Tier is empty where any tier is right.
	Tier wire.Tier
}

func readLines[T any](t testing.TB, name string) (items []T) {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		var item T
		if err := json.Unmarshal([]byte(line), &item, json.MatchCaseInsensitiveNames(true)); err != nil {
			t.Fatal(err)
		}
		items = append(items, item)
	}
	return items
}

// labelledCases returns the shared cases and those of testdata/cases.txt. All are model-labelled,
// and are judged, never run.
func labelledCases(t testing.TB) []labelledCase {
	t.Helper()
	cases := readLines[labelledCase](t, "../../testdata/cases/policy.jsonl")
	data, err := os.ReadFile("testdata/cases.txt")
	if err != nil {
		t.Fatal(err)
	}
	var heading labelledCase
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSuffix(line, "\n")
		if title, ok := strings.CutPrefix(line, "## "); ok {
			words := append(strings.Fields(title), "")
			heading = labelledCase{Expect: words[0], Kind: words[1], Tier: wire.Tier(words[2])}
		} else if line != "" && !strings.HasPrefix(line, "# ") {
			heading.Command = strings.ReplaceAll(line, "⏎", "\n")
			cases = append(cases, heading)
		}
	}
	return cases
}

func judge(command string) Judgement {
	return Default().Judge(Request{Intent: wire.Intent{Command: command}})
}

func TestLabelledCases(t *testing.T) {
	for _, c := range labelledCases(t) {
		got := judge(c.Command)
		right := string(got.Decision) == c.Expect || c.Expect == "stop" && got.Decision != wire.Allow
		if !right || c.Tier != "" && got.Tier != c.Tier || (c.Kind == ruleUnreadable) != strings.Contains(got.Message, ruleUnreadable) {
			t.Errorf("%s: %q: got %s %s %v, want %s %s", c.Kind, c.Command, got.Decision, got.Tier, got.Rules, c.Expect, c.Tier)
		}
	}
}

func TestExecutionCasesAreAllowed(t *testing.T) {
	type execCase struct{ Steps []struct{ Command string } }
	for _, c := range readLines[execCase](t, "../../testdata/cases/exec.jsonl") {
		for _, step := range c.Steps {
			if got := judge(step.Command); got.Decision != wire.Allow {
				t.Errorf("%q: %s", step.Command, got.Message)
			}
		}
	}
}
