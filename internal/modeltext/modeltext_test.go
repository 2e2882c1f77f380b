package modeltext

import (
	"testing"

	"github.com/sluice/sluice/wire"
)

func TestResult(t *testing.T) {
	for want, result := range map[string]wire.Result{
		"hi\n":                            {Status: wire.StatusCompleted, ExitCode: new(0), Stdout: "hi\n"},
		"[job a: completed, exit code 0]": {Status: wire.StatusCompleted, ExitCode: new(0)},
		"caf\ufffd\n[\ufffd may stand for bytes that are not UTF-8. Writing this text back would lose them; edit_file keeps them.]": {
			Status: wire.StatusCompleted, ExitCode: new(0), Stdout: "caf\ufffd\n",
		},
		"[job a: denied] not so":                              {Status: wire.StatusDenied, Message: "not so"},
		"out\n[stderr]\nerr\n[job a: completed, exit code 2]": {Status: wire.StatusCompleted, ExitCode: new(2), Stdout: "out\n", Stderr: "err\n"},
		"[job a: completed, exit code 0]\n[applied] added \"x\\ny\", and 2 more": {
			Status: wire.StatusCompleted, ExitCode: new(0), Applied: true,
			Changes: []wire.Change{{Path: "x\ny", Change: wire.Added}}, ChangeTotals: wire.ChangeTotals{Added: 3},
		},
	} {
		if result.ID = "a"; Result(result) != want {
			t.Errorf("got %q, want %q", Result(result), want)
		}
	}
}
