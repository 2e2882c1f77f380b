//go:build linux

package main

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/policy/policybench"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("policy", decisions)

// decisions judges the commands in $COMMANDS, a JSON Lines file, or else the policy cases. None runs.
func decisions(b *bench) {
	data, err := os.ReadFile(cmp.Or(os.Getenv("COMMANDS"), filepath.Join(stacktest.Root(b), "testdata", "cases", "policy.jsonl")))
	stacktest.Must(b, err)
	var commands []string
	for line := range bytes.Lines(data) {
		var in wire.Intent
		stacktest.Must(b, json.Unmarshal(line, &in))
		commands = append(commands, in.Command)
	}
	result, err := policybench.Measure(commands, 100)
	stacktest.Must(b, err)
	b.atMost("a decision, median", result.Decide, "parsing alone", result.Parse, 5)
	b.atMost("a decision with 1,000 rules", result.Rules1000, "with 10", result.Rules10, 2)
}
