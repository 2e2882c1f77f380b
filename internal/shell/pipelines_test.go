package shell

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/testenv"
)

func TestPipelines(t *testing.T) {
	for text, want := range map[string]string{
		"a 'b c' 2>&1 | d | e; f":      `["a" "b c"] 0 0 " d | e;", ["f"] 0 1 ""`,
		"a && b |& c || d >/dev/null":  `["a"] 0 1 "", &&["b"] 0 0 " c", ||["d"] 2 1 ""`,
		"a 2>&1 >/dev/null |\n# n\n b": `["a"] 2 0 "\n# n\n b"`,
		"a >/dev/null 2>&1 # note":     `["a"] 2 2 ""`,
		"a $b; a >f; A=1 a; (a) | b":   `[] 0 1 "", [] 0 1 "", [] 0 1 "", [] 0 1 " b"`,
		"a ~; a *; a {b,c}; a \"`b`\"": `[] 0 1 "", [] 0 1 "", [] 0 1 "", [] 0 1 ""`,
	} {
		pipelines, err := Pipelines(text)
		var got []string
		for _, p := range pipelines {
			got = append(got, fmt.Sprintf("%s%q %d %d %q", p.After, p.Argv, p.Stdout, p.Stderr, p.Filter))
		}
		if err != nil || strings.Join(got, ", ") != want {
			t.Errorf("%q: got %s, %v", text, strings.Join(got, ", "), err)
		}
	}
	for _, text := range []string{"a &", "! a", "cd x; a", "x=1; a", "export x; a", "{ a; }", "if a; then b; fi", "$a", "a <<E\nE"} {
		if _, err := Pipelines(text); err == nil {
			t.Errorf("%q was taken apart", text)
		}
	}
}

func TestPlainWordsAreWhatBashWouldPass(t *testing.T) {
	testenv.Need(t, "bash")
	word := rapid.StringMatching(`([a=%@,}:]|'[a "\\$*]{0,3}'|"([a '*{]|\\[n"\\$\n]){0,3}"){1,3}`)
	rapid.Check(t, func(t *rapid.T) {
		text := `printf '%s\0' ` + strings.Join(rapid.SliceOfN(word, 1, 8).Draw(t, "words"), " ")
		pipelines, err := Pipelines(text)
		if err != nil || pipelines[0].Argv == nil {
			t.Fatalf("%q: %v, %v", text, pipelines, err)
		}
		printed, err := exec.Command("bash", "-c", text).Output()
		if want := strings.Split(strings.TrimSuffix(string(printed), "\x00"), "\x00"); err != nil || !slices.Equal(pipelines[0].Argv[2:], want) {
			t.Fatalf("%q: got %q, bash %q, %v", text, pipelines[0].Argv[2:], want, err)
		}
	})
}
