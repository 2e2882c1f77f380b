package policy

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/wire"
)

func singleQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// respellWord writes a plain word in another way that bash expands to the same.
func respellWord(random *rand.Rand, word string) string {
	var out strings.Builder
	for word != "" {
		n := 1 + random.IntN(len(word))
		piece := word[:n]
		word = word[n:]
		spellings := []string{
			piece, `'` + piece + `'`, `"` + piece + `"`, `\` + piece, piece + `''`, piece + "\\\n", piece + `""`,
			fmt.Sprintf(`$'\x%02x%s'`, piece[0], piece[1:]), fmt.Sprintf(`$'\%03o%s'`, piece[0], piece[1:]),
			`"$(printf %s ` + piece + `)"`, `${nothing:-` + piece + `}`,
		}
		out.WriteString(spellings[random.IntN(len(spellings))])
	}
	return out.String()
}

// respellWords respells the plain words of each simple command outside here-documents.
func respellWords(random *rand.Rand, command string) string {
	tree, err := shell.Parse(command)
	if err != nil || strings.Contains(command, "<<") || strings.Contains(command, "`") {
		return command
	}
	var out strings.Builder
	done := 0
	syntax.Walk(tree, func(node syntax.Node) bool {
		call, ok := node.(*syntax.CallExpr)
		for i := 0; ok && i < len(call.Args); i++ {
			word, start := call.Args[i].Lit(), int(call.Args[i].Pos().Offset())
			if word != "" && start >= done && command[start:start+len(word)] == word && !strings.ContainsAny(word, `\~*?[]{}=!`) && random.IntN(2) == 0 {
				out.WriteString(command[done:start] + respellWord(random, word))
				done = start + len(word)
			}
		}
		return true
	})
	return out.String() + command[done:]
}

// wrap has another construct run the same text.
func wrap(random *rand.Rand, command string) string {
	quoted := singleQuote(command)
	wrappings := []string{
		"{ " + command + "\n}", "( " + command + "\n)", "if true; then " + command + "\nfi", "for _ in 1; do " + command + "\ndone",
		"wrapped() { " + command + "\n}; wrapped", "true\n" + command + "\n# done", "case x in x) " + command + "\n;; esac",
		"bash -c " + quoted, "eval " + quoted, "timeout 9 env A=1 sh -c " + quoted, "text=" + quoted + `; eval "$text"`,
		"printf '%s\\n' " + quoted + " | bash", "bash <<< " + quoted,
	}
	return wrappings[random.IntN(len(wrappings))]
}

func TestRespellingNeverWeakensADecision(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range labelledCases(t) {
		original := judge(c.Command)
		for range 10 {
			respelled := respellWords(random, c.Command)
			for range random.IntN(3) {
				respelled = wrap(random, respelled)
			}
			got := judge(respelled)
			weaker := strictness(got.Decision) < strictness(original.Decision) ||
				got.Decision == wire.Allow && got.Tier == wire.TierLow && original.Tier != wire.TierLow
			if weaker {
				t.Errorf("%q is %s, but %q is %s", c.Command, outcome(original), respelled, outcome(got))
			}
		}
	}
}

func FuzzJudge(f *testing.F) {
	for _, c := range labelledCases(f) {
		f.Add(c.Command, "")
	}
	f.Fuzz(func(t *testing.T, command, stdin string) {
		got := Default().Judge(Request{Intent: wire.Intent{Command: command, Stdin: stdin}})
		if got.Decision != wire.Allow && (got.Message == "" || len(got.Rules) == 0) {
			t.Errorf("%s with no reason", got.Decision)
		}
		if _, err := shell.Parse(command); err != nil && got.Decision != wire.Deny {
			t.Errorf("%s, although %v", got.Decision, err)
		}
		for _, finding := range got.Findings {
			if finding.Start < 0 || finding.Start > finding.End || finding.End > len(command) {
				t.Errorf("a finding spans %d to %d", finding.Start, finding.End)
			}
		}
	})
}
