// Package policybench times policy decisions against parsing alone.
package policybench

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

// Result holds the median time for one command.
type Result struct {
	// Parse is the shell parser alone, reused between commands as the policy reuses it.
	Parse time.Duration
	// Decide is a whole decision under the built-in policy, parsing included.
	Decide time.Duration
	// Rules10 and Rules1000 are decisions with that many rules added to the built-in ones.
	Rules10, Rules1000 time.Duration
}

// Measure judges each command, and runs none. Each command's time is the mean of repeats calls.
// The four measures take turns, so that a busy machine slows them alike.
func Measure(commands []string, repeats int) (Result, error) {
	few, err := WithRules(10)
	if err != nil {
		return Result{}, err
	}
	many, err := WithRules(1000)
	if err != nil || len(commands) == 0 || repeats < 1 {
		return Result{}, err
	}
	decide := func(p *policy.Policy) func(string) {
		return func(command string) { p.Judge(policy.Request{Agent: "bench", Intent: wire.Intent{Command: command}}) }
	}
	parse := func(command string) { _, _ = shell.Parse(command) }
	var times [4][]time.Duration
	for _, command := range commands {
		for i, step := range []func(string){parse, decide(policy.Default()), decide(few), decide(many)} {
			step(command) // loads what the command needs of the catalog
			start := time.Now()
			for range repeats {
				step(command)
			}
			times[i] = append(times[i], time.Since(start)/time.Duration(repeats))
		}
	}
	median := func(i int) time.Duration {
		slices.Sort(times[i])
		return times[i][len(commands)/2]
	}
	return Result{Parse: median(0), Decide: median(1), Rules10: median(2), Rules1000: median(3)}, nil
}

// WithRules returns the built-in policy plus n rules that each name a program. One in ten is
// about a program that everyday commands use.
func WithRules(n int) (*policy.Policy, error) {
	everyday := strings.Fields("git go npm make curl docker kubectl python3 rm cp mv sed grep cat find tar ssh node cargo pip")
	var file strings.Builder
	file.WriteString("rules:\n")
	for i := range n {
		program := fmt.Sprintf("tool%d", i)
		if i%10 == 0 {
			program = everyday[i/10%len(everyday)]
		}
		fmt.Fprintf(&file, "  - {name: rule%d, decision: deny, reason: timing, match: {programs: [%s], args: [--option%d]}}\n", i, program, i)
	}
	return policy.Parse("generated rules", []byte(file.String()))
}
