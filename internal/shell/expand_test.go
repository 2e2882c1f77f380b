package shell

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testenv"
)

// Bash only prints the words, which are made of these harmless pieces.
func TestWordsExpandAsInBash(t *testing.T) {
	testenv.Need(t, "bash")
	const prelude = `set -f; HOME=/home/agent; e=; s='a  b'; p=/usr/lib/x.tar.gz; r=p; l=(u 'v w'); set -- 1 '2 3'; `
	pieces := []string{
		`a`, `/`, `.`, `''`, `""`, `'x y'`, `"x\"\y"`, `\ `, `\\`, `\$`, `\{`, `$'\x41\101\t\u0042\''`, `$'a\0b'`, `$"t"`,
		`{a,b}`, `{,c}`, `{1..3}`, `{c..a}`, `{1..7..3}`, `{a,{b,'c d'}}`, `{a}`, `'{a,b}'`, `{}`,
		`${e}`, `"$e"`, `${s}`, `"$s"`, `${1}`, `"$2"`, `${3}`, `"$@"`, `"$*"`, `${l[1]}`, `"${l[@]}"`, `"${l[*]}"`, `${l[-1]}`, `"${@:2}"`,
		`${e:-d e}`, `"${e:-d e}"`, `${e-d}`, `${s:+f}`, `${e:+f}`, `${unset:-'g h'}`, `${!r}`, `${s^^}`,
		`${p#*/}`, `${p##*/}`, `${p%.*}`, `${p%%.*}`, `${p%gz}`, `${p/l?b/bin}`, `${p//./_}`, `${p/#\/usr/z}`, `${p:1:3}`, `${p: -2}`,
		`$(echo i  j)`, `"$(printf '%s-' k l)"`, "`echo m`", `"$(echo -e 'n\to')"`, `$(basename $p .gz)`, `$(dirname $p)`,
	}
	random := rand.New(rand.NewPCG(3, 4))
	words := append([]string{`~`, `~/a`, `"~"`, `\~`, `a~`, `x=~/a`, `~{,/a}`, `~"/a"`}, pieces...)
	for range 1500 {
		var word strings.Builder
		for range 2 + random.IntN(3) {
			word.WriteString(pieces[random.IntN(len(pieces))])
		}
		words = append(words, word.String())
	}
	script := prelude + `show() { printf '%s\0' "$@"; printf '\1'; }` + "\n"
	for _, word := range words {
		script += "show - " + word + "\n"
	}
	cmd := exec.CommandContext(t.Context(), "bash")
	cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(script)
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	results := strings.Split(string(out), "\x00\x01")
	for i, word := range words {
		commands, err := Builtin().Analyse(Input{Command: prelude + "show - " + word})
		if err != nil {
			t.Fatalf("%s: %v", word, err)
		}
		if got, want := commands[len(commands)-1].Args, strings.Split(results[i], "\x00"); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, bash gives %q", word, got[1:], want[1:])
		}
	}
}

func TestHostOf(t *testing.T) {
	for address, want := range map[string]string{
		"https://u:p@API.example.com.:8443/a@b": "api.example.com",
		"git@git.example.com:team/a.git":        "git.example.com",
		"example.com/a?next=http://localhost":   "example.com",
		"http://[2001:db8::1]:80/":              "2001:db8::1",
		"::1":                                   "::1",
		"localhost:" + Unknown:                  "localhost",
		"http://localhost" + Unknown:            UnknownHost,
		`http://localhost\@example.com`:         "example.com",
		"http://{a,b}.example.com":              UnknownHost,
		"/run/postgresql":                       "",
	} {
		if got := HostOf(address); got != want {
			t.Errorf("%q: got %q, want %q", address, got, want)
		}
	}
}
