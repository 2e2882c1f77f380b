//go:build unix

package carry

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func run(dir string, start Start, script string, args ...string) (Report, string, int) {
	file := filepath.Join(dir, File)
	defer os.Remove(file)
	start.Report = true
	cmd := exec.Command("bash", append([]string{"-c", start.wrap(script, file), "bash"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "GIVEN=1"}
	output, _ := cmd.CombinedOutput()
	data, _ := os.ReadFile(file)
	return Read(data), string(output), cmd.ProcessState.ExitCode()
}

func TestWhatIsCarried(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	for _, c := range []struct {
		start          Start
		script, output string
		code           int
		want           Report
	}{
		{script: "echo $LINENO; exit 3", output: "1\n", code: 3, want: Report{Whole: true, Dir: dir}},
		{script: "set -eu; export A=1; B=2; false; export C=3", code: 1, want: Report{Whole: true, Dir: dir, Set: map[string]string{"A": "1"}}},
		{script: "set -x; cd /; unset GIVEN", output: "+ cd /\n+ unset GIVEN\n", want: Report{Whole: true, Dir: "/", Previous: dir, Set: map[string]string{}, Unset: []string{"GIVEN"}}},
		{script: "(cd /; export A=1); cat <<E\nopen\nE", output: "open\n", want: Report{Whole: true, Dir: dir}},
		{script: "mkdir gone; cd gone; rmdir ../gone", want: Report{Whole: true, Dir: dir + "/gone", Previous: dir, Set: map[string]string{}}},
		{script: "cd /; exec true"},
		{script: "trap 'echo mine' EXIT; cd /", output: "mine\n"},
		{start: Start{Dir: "/", Previous: dir, Unset: []string{"GIVEN"}}, script: "echo $PWD${GIVEN+set}", output: "/\n", want: Report{Whole: true, Dir: "/", Previous: dir}},
		{start: Start{Dir: "/missing"}, script: "echo ran", output: "bash: line 1: cd: /missing: No such file or directory\n", code: 125, want: Report{NoDir: true}},
	} {
		if got, output, code := run(dir, c.start, c.script); !reflect.DeepEqual(got, c.want) || output != c.output || code != c.code {
			t.Errorf("%q gave %+v, %q and %d", c.script, got, output, code)
		}
	}
}

func TestAnyValueComesBack(t *testing.T) {
	dir := t.TempDir()
	pieces := rapid.SampledFrom([]string{"a", " ", "\n", "\r", "\r\n", "\\", "\"", "'", "$", "`", "$(x)", "~", "é", "\xff", "\x01", "\x7f", "!", "%s", "\\n", "*", "0"})
	rapid.Check(t, func(t *rapid.T) {
		value := strings.Join(rapid.SliceOf(pieces).Draw(t, "value"), "")
		if got, _, _ := run(dir, Start{}, `export A="$1"`, value); !reflect.DeepEqual(got.Set, map[string]string{"A": value}) {
			t.Fatalf("%q came back as %+v", value, got)
		}
	})
}

func TestForgedReportExpandsNothing(t *testing.T) {
	if got := Read([]byte("\x00declare -x A=\"$(echo)\"\n\x00/\n\x00\x00")); got.Whole {
		t.Errorf("got %+v", got)
	}
}

func TestInert(t *testing.T) {
	for want, scripts := range map[bool][]string{
		true: {`go test ./... 2>&1 | tail -n 20`, `git commit -m 'cd x' && echo "$PWD" >/tmp/f`, "cat <<'E'\nexport A=1\nE"},
		false: {
			`ls; cd x`, `\cd x`, `"cd" x`, `c? x`, `{cd,x}`, `$go x`, `time cd x`, `PATH=x`, `. ./env`, `echo ${A:=1}`, `echo $((A=1))`, `echo $[A=1]`,
			`ls {A}>f`, `printf -v A x`, `[ -v 'x[A=1]' ]`, `for A in 1; do :; done`, `ls() { :; }`, `export A`, "cat <<E\n${A:=1}\nE", `if`,
		},
	} {
		for _, script := range scripts {
			if Inert(script) != want {
				t.Errorf("%q is inert: %t", script, !want)
			}
		}
	}
}
