package policybench

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

func commands(t testing.TB) (commands []string) {
	t.Helper()
	data, err := os.ReadFile("../../../testdata/cases/policy.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		var c struct {
			Command string `json:"command"`
		}
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		commands = append(commands, c.Command)
	}
	return commands
}

func TestGeneratedRulesAreLive(t *testing.T) {
	p, err := WithRules(1000)
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{"git log --option200", "tool999 --option999"} {
		if got := p.Judge(policy.Request{Intent: wire.Intent{Command: command}}); got.Decision != wire.Deny {
			t.Errorf("%s: got %s", command, got.Decision)
		}
	}
}

func BenchmarkParse(b *testing.B) {
	all := commands(b)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		_, _ = shell.Parse(all[i%len(all)])
	}
}

func BenchmarkDecide(b *testing.B) {
	all := commands(b)
	for _, n := range []int{0, 10, 1000} {
		p, err := WithRules(n)
		if err != nil {
			b.Fatal(err)
		}
		b.Run(fmt.Sprintf("rules=%d", n), func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				p.Judge(policy.Request{Intent: wire.Intent{Command: all[i%len(all)]}})
			}
		})
	}
}

func BenchmarkMedians(b *testing.B) {
	all := commands(b)
	for b.Loop() {
		r, err := Measure(all, 50)
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(r.Decide)/float64(r.Parse), "decide/parse")
		b.ReportMetric(float64(r.Rules1000)/float64(r.Rules10), "1000/10")
	}
}
