package intent

import (
	"encoding/json/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/wire"
)

var accepted = map[string]wire.Intent{
	"\ufeff{\r\n\"command\"\r\n:\"ls\"}\r\n":                                      {Command: "ls"},
	"Sure:\n```json\n{\"command\": \"ls\"}\n```\nDone.":                           {Command: "ls"},
	`Use ${A:-b}, {a,b}, } and { over here: {"command": "ls"} or {} }`:            {Command: "ls"},
	"A stray { and then\n" + `{"command": "ls"} for the "docs" folder {`:          {Command: "ls"},
	`It gave {"id": 3, "ok": {"x": 1}} and {'a': True}, so: {"command": "ls"}`:    {Command: "ls"},
	`I will run this command: {"command": " echo '{\"command\": \"x\"}'\r\n"}`:    {Command: " echo '{\"command\": \"x\"}'\r\n"},
	`{"command": "ls", "timeout": "30", "risk_level": "HIGH", "id": 7}`:           {Command: "ls", Timeout: 30, RiskLevel: "high", ID: "7"},
	`{"command": "ls", "timeout": "2m", "apply": "On-Success"}`:                   {Command: "ls", Timeout: 120, Apply: "on_success"},
	`{"command": "ls", "env": null, "session": "", "tool": null, "hosts": []}`:    {Command: "ls"},
	`{"command": "ls", "env": {"A": 1.10, "B": true, "C": null, "D": ""}}`:        {Command: "ls", Env: map[string]string{"A": "1.10", "B": "true", "D": ""}},
	`{"command": "ls", "hosts": ["Example.com:443", "*.a.test", "2001:db8::1"]}`:  {Command: "ls", Hosts: []string{"example.com:443", "*.a.test", "2001:db8::1"}},
	`{"command": "cat", "hosts": "a.test", "stdin_base64": "AP8="}`:               {Command: "cat", Hosts: []string{"a.test"}, StdinBase64: []byte{0, 255}},
	`{"action": "UNDO", "job": "j1", "since": "true", "command": "", "env": {} }`: {Action: "undo", Job: "j1", Since: true},
}

var refused = map[string]string{
	``:                                                   "no JSON object",
	`{}`:                                                 `no JSON object with a "command"`,
	`ls -la`:                                             "no JSON object",
	"\xff\xfe{\x00":                                      "UTF-16",
	`[{"command": "a"}]`:                                 "found a list",
	`"{\"command\": \"a\"}"`:                             "found a string",
	`{"command": "a"} {"command": "b"}`:                  "two JSON objects",
	`{"command": "a"} {"cmd": "b"}`:                      "two JSON objects",
	`{"command": "a"} {"apply": "never"}`:                "two JSON objects",
	`{"command": "a"} {"command": "b`:                    "cut off",
	`{"command": "a"}, "apply": "never"}`:                "ends before its text does",
	`{"command": "rm -r "}/tmp"}`:                        "ends before its text does",
	`{"x": oops, "y": {"command": "a"}}`:                 "not valid JSON at line 1, column 7",
	`{'command': 'x {"command": "a"}'}`:                  "not valid JSON",
	`{command: "a"}`:                                     "not valid JSON",
	`{“command”: “a”}`:                                   "plain double quotes",
	"{\n\"command\": \"a\nb\"}":                          "line 2, column 14",
	"{ // list it\n\"command\": \"a\"}":                  "without comments",
	`{"command": "a",}`:                                  "trailing commas",
	`{"intent": {"command": "a"}}`:                       `unknown field "intent"; expected one of: command,`,
	`{"command": "a", "comm\u0061nd": 1}`:                `"command" appears twice`,
	`{"comand": "a"}`:                                    `unknown field "comand"; did you mean "command"?`,
	`{"command": "a", "cwd": "x"}`:                       `did you mean "working_dir"?`,
	`{"command": ["ls"]}`:                                `"command": expected a string, found a list`,
	`{"command": " "}`:                                   `"command" is missing`,
	`{"command": "a\u0000"}`:                             "NUL",
	`{"command": "\ud800"}`:                              "surrogate",
	"{\"command\": \"\xff\"}":                            "not valid UTF-8",
	`{"timeout": 60000}`:                                 `"timeout": expected a number of seconds from 0.001 to 3600, found "60000"`,
	`{"timeout": -1}`:                                    "number of seconds",
	`{"timeout": "NaN"}`:                                 "number of seconds",
	`{"timeout": [1]}`:                                   "found a list",
	`{"risk_level": "critical"}`:                         `expected one of ["low" "medium" "high"]`,
	`{"id": "a.b"}`:                                      `"id": expected a name`,
	`{"target": "*"}`:                                    `"target": expected a name`,
	`{"env": {"A=B": "c"}}`:                              "not a variable's name",
	`{"env": {"A": null, "A": "c"}}`:                     "appears twice",
	`{"env": {"A": "\u0000"}}`:                           "NUL",
	`{"env": {"A": []}}`:                                 `"env": "A": expected a string`,
	`{"env": ["A=b"]}`:                                   "expected an object",
	`{"hosts": ["https://a.test/"]}`:                     "no scheme or path",
	`{"hosts": ["a.test:0"]}`:                            "expected a host",
	`{"hosts": ["a.test", 1]}`:                           "list of strings",
	`{"stdin_base64": "plain text"}`:                     "expected standard base64",
	`{"action": "call_tool"}`:                            `"tool" is missing`,
	`{"tool": "a", "arguments": "{\"b\": 1, \"b\": 2}"}`: "each name once",
	`{"tool": "a", "arguments": [1]}`:                    "expected an object",
	`{"command": "a", "terminal": true}`:                 `need "background"`,
	`{"command": "a", "session": "s", "background": true, "scratch": "../x"}`: "a folder below",
	`{"command": "a", "background": true}`:                                    `needs a "session"`,
	`{"action": "undo"}`:                                                      `"job" is missing`,
	`{"action": "undo", "command": "a"}`:                                      `"command" does not fit`,
	`{"command": "a", "job": "j"}`:                                            `set "action": "undo"`,
	`{"command": "a", "stdin": "x", "stdin_base64": "eA=="}`:                  "not both",
}

func TestAccepted(t *testing.T) {
	for raw, want := range accepted {
		if got, err := Parse([]byte(raw)); err != nil || !reflect.DeepEqual(got, withDefaults(want)) {
			t.Errorf("%s\ngot %+v, %v", raw, got, err)
		}
	}
}

func TestRefused(t *testing.T) {
	for raw, want := range refused {
		if _, err := Parse([]byte(raw)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %s", raw, err, want)
		}
	}
}

// At this size, anything quadratic would outlast the test's deadline.
func TestHostileInputIsRefusedBriefly(t *testing.T) {
	for _, unit := range []string{"{", `{"a":`, `{"a":[`, `{"`, `{"a":1}`, `{a:}`, "{ ", "[", "command", `"a":1,`} {
		raw := "{" + strings.Repeat(unit, (wire.MaxIntentBytes-1)/len(unit))
		if _, err := Parse([]byte(raw)); err == nil || len(err.Error()) > 400 {
			t.Errorf("%s: got %.500v", unit, err)
		}
	}
	if _, err := Parse(make([]byte, wire.MaxIntentBytes+1)); err == nil || !strings.Contains(err.Error(), "512 KiB") {
		t.Errorf("got %v", err)
	}
}

func TestEveryWireFieldIsRead(t *testing.T) {
	var names []string
	for field := range reflect.TypeFor[wire.Intent]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	slices.Sort(names)
	if known := slices.Sorted(slices.Values(fieldNames)); !slices.Equal(names, known) {
		t.Errorf("wire has %v, Parse has %v", names, known)
	}
}

func TestCommandSurvivesAnyProse(t *testing.T) {
	prose := rapid.StringMatching(`([a-z]{1,3}|\{ \w \w |\}|\$\{A\}|\n|: |` + "```" + `){0,8}`)
	rapid.Check(t, func(t *rapid.T) {
		command := "x" + strings.ReplaceAll(rapid.String().Draw(t, "command"), "\x00", "")
		object, _ := json.Marshal(wire.Intent{Command: command})
		got, err := Parse([]byte(prose.Draw(t, "before") + string(object) + prose.Draw(t, "after")))
		if err != nil || got.Command != command {
			t.Fatalf("got %q, %v", got.Command, err)
		}
	})
}

func TestID(t *testing.T) {
	for raw, want := range map[string]string{
		`{"id": "a", "comand": "x"}`: "a", "```\n" + `{"id": "a", "command": "cut`: "a",
		`{"id": "a", "command": "` + strings.Repeat("x", wire.MaxIntentBytes) + `"}`: "a",
		`{"id": "a.b"}`: "", `{"id": "a", "id": "b"}`: "", `{"env": {"id": "a"}}`: "", `{"id": "a"} {"id": "b"}`: "",
	} {
		if got := ID([]byte(raw)); got != want {
			t.Errorf("%.60s: got %q, want %q", raw, got, want)
		}
	}
}

func TestDigest(t *testing.T) {
	in := wire.Intent{Command: "cat", Stdin: "x", Hosts: []string{"b", "a"}}
	same := wire.Intent{ID: "1", Action: "execute_command", Apply: "always", Command: "cat", StdinBase64: []byte("x"), Hosts: []string{"a", "b", "a"}}
	if Digest(in) != Digest(same) || in.Hosts[0] != "b" {
		t.Error("the digests differ, or the hosts were reordered")
	}
	for _, change := range []func(*wire.Intent){
		func(in *wire.Intent) { in.Command += " " },
		func(in *wire.Intent) { in.Stdin = "y" },
		func(in *wire.Intent) { in.Apply = wire.ApplyNever },
		func(in *wire.Intent) { in.Env = map[string]string{"A": ""} },
	} {
		other := in
		if change(&other); Digest(other) == Digest(in) {
			t.Errorf("%+v has the same digest", other)
		}
	}
}

func FuzzParse(f *testing.F) {
	for raw := range accepted {
		f.Add([]byte(raw))
	}
	for raw := range refused {
		f.Add([]byte(raw))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		in, err := Parse(raw)
		id := ID(raw)
		if err != nil {
			return
		}
		clean, _ := json.Marshal(in)
		again, err := Parse(clean)
		if err != nil || Digest(again) != Digest(in) || id != in.ID {
			t.Fatalf("%+v with id %q came back as %+v, %v", in, id, again, err)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	raw := []byte(`{"id":"a1","command":"go test ./...","working_dir":"/workspace","timeout":60}`)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Parse(raw); err != nil {
			b.Fatal(err)
		}
	}
}
