//go:build linux

package sandboxtest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/sandbox"
)

func scripts() map[string]string {
	return map[string]string{
		"empty":                "",
		"comment":              "# nothing",
		"streams":              "echo out; echo err >&2; exit 3",
		"exit 125":             "exit 125",
		"trace":                "set -x; a=1; echo $a; f() { echo $(echo in); }; f",
		"verbose":              "set -v\necho a\necho b",
		"parameters":           `echo "$_ $? $0 $# $- $* $! $SHLVL $BASH_SUBSHELL ${OLDPWD-unset} ${BASH_ENV-unset} ${#BASH_SOURCE[@]} ${#BASH_ARGV[@]}"`,
		"own text":             `echo "$BASH_EXECUTION_STRING"; echo "$BASH_COMMAND" 'it'\''s'`,
		"line numbers":         "echo $LINENO\n\nf() { echo $LINENO ${FUNCNAME[@]} ${BASH_LINENO[@]}; caller; }\nf",
		"options":              "set -o; shopt; trap; alias; declare -F; hash; declare -p OLDPWD IFS OPTIND; jobs; cd -",
		"not found":            "true\nno-such-program",
		"syntax error":         "echo first\nif then",
		"open quote":           "echo 'open",
		"unset variable":       "set -u; echo $missing; echo after",
		"failed expansion":     "echo ${missing?why}\necho after",
		"bad arithmetic":       "echo $((1/0)); echo same line\necho next line",
		"return":               "return 3; break",
		"strict mode":          "set -euo pipefail; false | true; echo after",
		"traps":                "trap 'echo bye $?' EXIT; trap 'echo err $LINENO' ERR; false; exit 4",
		"debug trap":           "trap 'echo $BASH_COMMAND' DEBUG RETURN; true",
		"kill self":            "echo partial; kill $$; echo after",
		"kill -9 self":         "kill -9 $$",
		"interrupt":            "kill -INT $$; echo after",
		"trapped signal":       "trap 'echo got' USR1 HUP INT; kill -USR1 $$; kill -HUP $$; kill -INT $$",
		"signal state":         "grep -E '^Sig(Blk|Ign)' /proc/self/status",
		"broken pipe":          "yes | head -1; echo ${PIPESTATUS[@]}",
		"last command is exec": `pid=$$ sh -c 'echo $((pid == $$))'`,
		"device names":         "echo a >/dev/stdout; echo b | tee /dev/stderr; echo c >/dev/fd/2; cat /dev/stdin",
		"substitution":         "cat <(echo in); echo out > >(tr a-z A-Z)",
		"heredoc":              "cat <<A; cat <<'B'\n$((1+1))\nA\n$x `y`\nB\nwc -c <<<$(seq 30000)",
		"open heredoc":         "cat <<A\ntext",
		"aliases":              "shopt -s expand_aliases extglob; alias hi='echo hello'\nhi @(a|b)",
		"no input":             "read -r x; echo $?; test -p /dev/stdin",
		"bytes":                "printf %s '\x01\x7f\xff\xf0\x9f' \"é\" \\\r; printf '\\0'",
		"trailing backslash":   `echo a \`,
		"umask":                "umask",
		"much output":          "seq 400000",
	}
}

// Bash checks that commands give the output and exit code that the host's `bash -c` gives.
func (s Suite) Bash(t *testing.T) {
	// Under nohup or &, the host's bash would inherit ignored signals. Handled ones are reset.
	handled := make(chan os.Signal, 1)
	signal.Notify(handled, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(handled, s)
		}
	}
	t.Cleanup(func() { signal.Stop(handled) })

	all := cases{}
	same := func(name string, cmd sandbox.Command) {
		all[name] = func(t *testing.T, f *Fixture) {
			if got, want := f.Run(cmd), OnHost(t, f.Spec.Workspace, cmd); got != want {
				t.Errorf("%.200s\n got %+.500v\nwant %+.500v", cmd.Script, got, want)
			}
		}
	}
	for name, script := range scripts() {
		if same(name, sandbox.Command{Script: script}); s.Only == nil {
			same(name+" in a long script", sandbox.Command{Script: strings.Repeat(" ", 5000) + script})
		}
	}
	for _, size := range []int{4095, 4096, 128<<10 - 1} {
		same(fmt.Sprint(size, " bytes"), sandbox.Command{Script: fmt.Sprintf("%*s", size, "set -x; echo end")})
	}
	binary := make([]byte, 1<<20)
	for i := range binary {
		binary[i] = byte(i * 7)
	}
	same("binary input", sandbox.Command{Script: "head -c 5; cat /dev/stdin", Stdin: bytes.NewReader(binary)})
	same("variables", sandbox.Command{Script: `printenv A B empty; echo "$A"`,
		Env: map[string]string{"A": "'\"$(echo no)`no` \\\n\x01\xff", "B": "!*", "empty": ""}})
	same("variables read at start", sandbox.Command{Script: `printenv a.b '$(echo no)'; echo $0 $SHLVL "$IFS"; false; echo after`,
		Env: map[string]string{"a.b": "1", "$(echo no)": "2", "SHELLOPTS": "errexit", "SHLVL": "4", "IFS": "x"}})
	same("locale", sandbox.Command{Script: `x=é; echo ${#x}`, Env: map[string]string{"LANG": "C"}})
	awkward := rapid.StringOf(rapid.RuneFrom([]rune("a '\"\\$`!(){}\n\r\t\x01\x7f*é")))
	for seed := range 10 {
		same(fmt.Sprint("random text ", seed), sandbox.Command{Script: `printenv A a-b; echo "$BASH_EXECUTION_STRING"; exit` + "\n" + awkward.Example(seed),
			Env: map[string]string{[]string{"A", "a-b"}[seed%2]: awkward.Example(seed + 100)}})
	}
	all["longer than an argument"] = func(t *testing.T, f *Fixture) {
		f.Expect("wc -c <<'END'\n"+strings.Repeat("it's\n", 100_000)+"END\necho $0 $#", "500000\nbash 0\n")
	}
	s.each(t, all)
}

// OnHost runs cmd with the host's bash and no sandbox.
func OnHost(t testing.TB, dir string, cmd sandbox.Command) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	bash := exec.Command("/bin/bash", "-c", cmd.Script)
	bash.Args[0], bash.Dir, bash.Stdout, bash.Stderr = "bash", dir, &stdout, &stderr
	bash.Env = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8"}
	for name, value := range cmd.Env {
		bash.Env = append(bash.Env, name+"="+value)
	}
	if input, ok := cmd.Stdin.(*bytes.Reader); ok { // it may have been read already
		bash.Stdin = io.NewSectionReader(input, 0, input.Size())
	}
	err := bash.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	code := bash.ProcessState.ExitCode()
	if status := bash.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: code}
}
