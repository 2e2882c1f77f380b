//go:build linux

package stacktest

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

type execCase struct {
	Kind, Needs string
	Files       map[string]*string
	Steps       []execStep
}

type execStep struct {
	Command                string
	Undo                   *int
	Timeout, WithinS       float64
	Status                 wire.Status
	ExitCode               int
	Stdout, Stderr         *string
	Truncated              *bool
	StdoutHas, StdoutLacks string
}

// ExecCases runs each case of testdata/cases/exec.jsonl in a workspace of its own.
func ExecCases(t *testing.T, stack *Stack) {
	data, err := os.ReadFile(filepath.Join(Root(t), "testdata", "cases", "exec.jsonl"))
	Must(t, err)
	for line := range bytes.Lines(data) {
		var c execCase
		Must(t, json.Unmarshal(line, &c, json.MatchCaseInsensitiveNames(true), json.RejectUnknownMembers(true)))
		t.Run(c.Kind, func(t *testing.T) {
			if bytes.Contains(line, []byte(`"git `)) {
				testenv.Need(t, "git")
			}
			s := stack.AddWorkspace(t)
			var ids []string
			for _, step := range c.Steps {
				in := wire.Intent{Command: step.Command, Timeout: step.Timeout}
				if step.Undo != nil {
					in = wire.Intent{Action: wire.ActionUndo, Job: ids[*step.Undo]}
				}
				if c.Needs == "session" {
					in.Session = filepath.Base(s.Workspace)
				}
				result := s.Do(in)
				ids = append(ids, result.ID)
				if !step.holds(result) {
					text, _ := json.Marshal(result)
					t.Fatalf("%q gave %.2000s", step.Command, text)
				}
			}
			for name, content := range c.Files {
				if got, want := s.Read(name), *cmp.Or(content, new(Absent)); got != want {
					t.Errorf("%s holds %q, want %q", name, got, want)
				}
			}
		})
	}
}

func (s execStep) holds(r wire.Result) bool {
	// A step with a bound would otherwise hang for 45 s or more, so a busy machine can have slack.
	const slack = 4
	hung := s.WithinS > 0 && float64(r.DurationMS) > slack*s.WithinS*float64(time.Second/time.Millisecond)
	return r.Status == cmp.Or(s.Status, wire.StatusCompleted) && !hung &&
		(r.Status != wire.StatusCompleted || *r.ExitCode == s.ExitCode) &&
		(s.Stdout == nil || *s.Stdout == r.Stdout) && (s.Stderr == nil || *s.Stderr == r.Stderr) &&
		(s.Truncated == nil || *s.Truncated == r.Truncated) &&
		strings.Contains(r.Stdout, s.StdoutHas) && (s.StdoutLacks == "" || !strings.Contains(r.Stdout, s.StdoutLacks))
}
