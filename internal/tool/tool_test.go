package tool

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/wire"
)

func TestArguments(t *testing.T) {
	s, err := compile(jsontext.Value(`{"type": "object", "additionalProperties": false, "properties": {
		"n": {"type": "integer", "minimum": 1}, "x": {"type": "number"}, "on": {"type": "boolean"}, "text": {"type": "string", "maxLength": 9},
		"unit": {"type": "string", "enum": ["C", "F"]}, "city": {"type": "string", "x-unquote": true},
		"tags": {"type": "array", "items": {"type": "string"}}, "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
		"box": {"$ref": "#/$defs/box"}, "any": {}},
		"$defs": {"box": {"type": "object", "properties": {"w": {"type": "integer"}, "h": {"type": "integer", "default": 2}}, "required": ["w"]}}}`))
	if err != nil {
		t.Fatal(err)
	}
	for given, want := range map[string]string{
		`{"n": " 3 ", "x": "-1.5e3", "on": "True"}`: `{"n":3,"on":true,"x":-1.5e3}`,
		`{"n": 3.0, "text": 1.50}`:                  `{"n":3,"text":"1.50"}`,
		`{"n": 9007199254740993}`:                   `{"n":9007199254740993}`,
		`{"unit": " 'c' ", "city": "\" Oslo\"\n"}`:  `{"city":"Oslo","unit":"C"}`,
		`{"city": "'L'Aquila'"}`:                    `{"city":"L'Aquila"}`,
		`{"city": "'s-Hertogenbosch"}`:              `{"city":"'s-Hertogenbosch"}`,
		`{"city": "\"a\" or \"b\""}`:                `{"city":"\"a\" or \"b\""}`,
		`{"text": " \"5\" ", "any": "5"}`:           `{"any":"5","text":" \"5\" "}`,
		`{"text": "", "n": "", "unit": ""}`:         `{"text":""}`,
		`{"text": null, "maybe": null}`:             `{"maybe":null}`,
		`{"tags": "a, b", "maybe": "4"}`:            `{"maybe":4,"tags":["a, b"]}`,
		`{"tags": "[\"a\", 1]"}`:                    `{"tags":["a","1"]}`,
		`{"box": "{\"w\": \"1\"}"}`:                 `{"box":{"h":2,"w":1}}`,

		`{"n": "3 apples"}`:      `"n" must be of type integer, found "3 apples"`,
		`{"n": "007"}`:           `"n" must be of type integer, found "007"`,
		`{"n": 1.5}`:             `"n" must be of type integer, found 1.5`,
		`{"x": "1,5"}`:           `"x" must be of type number, found "1,5"`,
		`{"x": 1e999}`:           `a number is out of range`,
		`{"on": "yes"}`:          `"on" must be of type boolean, found "yes"`,
		`{"n": 0}`:               `"n" must be at least 1, found 0`,
		`{"unit": "K"}`:          `"unit" must be one of ["C","F"], found "K"`,
		`{"box": {}}`:            `"box.w" is missing`,
		`{"tags": [{}]}`:         `"tags[0]" must be of type string, found {}`,
		`{"City": "Oslo"}`:       `unknown argument "City"; did you mean "city"?`,
		`{"text": "0123456789"}`: `"text": maxLength: "0123456789" contains 10 Unicode code points, more than 9`,
		`{"text": "` + strings.Repeat("s", 999) + `"}`: `"text": it fails the schema's "maxLength"`,
	} {
		mended, err := s.read(jsontext.Value(given))
		got := string(mended)
		if err != nil {
			got = err.Error()
		} else if again, _ := s.read(mended); string(again) != got {
			t.Errorf("%s is mended again, to %s", got, again)
		}
		if got != want {
			t.Errorf("%.80s: got %s, want %s", given, got, want)
		}
	}
}

func TestBuiltinsAreSound(t *testing.T) {
	for _, tool := range Builtins() {
		if _, err := compile(tool.Schema); err != nil || !tool.BuiltIn() {
			t.Errorf("%s: group %s, %v", tool.Name, tool.Group, err)
		}
	}
}

func TestUnwrap(t *testing.T) {
	for sent, want := range map[string]string{
		`{"tool": "execute_command", "arguments": {"command": "ls", "working_dir": "b", "timeout": "5"}, "working_dir": "/p/a", "session": "s"}`: `{"action":"execute_command","command":"ls","working_dir":"/p/a/b","timeout":5,"session":"s","apply":"always"}`,
		`{"tool": "execute_command", "arguments": {"command": "ls", "apply": "always", "timeout": 0}, "apply": "never", "timeout": 9}`:           `{"action":"execute_command","command":"ls","timeout":9,"apply":"never"}`,
		`{"tool": "undo", "arguments": {"job": "j", "since": "true"}, "working_dir": "/p"}`:                                                      `{"action":"undo","apply":"always","job":"j","since":true}`,
		`{"tool": "execute_command", "arguments": {"command": "ls", "background": true}}`:                                                        `needs a "session"`,
		`{"tool": "execute_command", "arguments": {"command": "ls", "hosts": "a b"}}`:                                                            `"hosts"`,
		`{"tool": "execute_command", "arguments": {"command": "ls", "workspace": "other"}}`:                                                      `unknown argument "workspace"`,
		`{"tool": "execute_command"}`:                                                                       `"command" is missing`,
		`{"tool": "stop_job", "arguments": {"job": "j"}, "apply": "never"}`:                                 `no dry run`,
		`{"tool": "wait_for", "arguments": {"job": "j", "timeout": 600}, "session": "s", "workspace": "w"}`: `{"action":"call_tool","timeout":640,"stdin"`,
	} {
		call, err := intent.Parse([]byte(sent))
		if err != nil {
			t.Fatal(err)
		}
		in, err := Unwrap(call)
		got, _ := json.Marshal(in)
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), want) {
			t.Errorf("%s: got %s, want %s", sent, got, want)
		}
	}
}

func TestManifests(t *testing.T) {
	dir := t.TempDir()
	load := func(manifest, program string) ([]Manifest, error) {
		for name, text := range map[string]string{manifestName: manifest, "run": program} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		return Load(dir)
	}
	const head, script = "name: t\ndescription: Use it.\nexecutable: run\n", "#!/bin/sh\n"
	for _, c := range [][3]string{
		{"", script, "name the program"},
		{head + "version: 2", script, "tool.yaml:4: version: this Sluice reads version 1"},
		{head + "timout: 1s", script, `did you mean "timeout"?`},
		{head + "timeout: 2h", script, "at most 3600"},
		{head + "group: files", script, "only for built-in tools"},
		{head + "workspace: yes", script, "none, read or write"},
		{head + "hosts: [https://example.com/x]", script, "tool.yaml:4: hosts: "},
		{head + "env: {1x: y}", script, "not a variable's name"},
		{head + "files: [../secret]", script, "inside the manifest's folder"},
		{head + "files: [.]", script, "not a regular file"},
		{head + "schema: {type: string}", script, `"type": "object"`},
		{head + "schema: {type: object, properties: {a: {type: int}}}", script, `did you mean "integer"?`},
		{head + "schema: {type: object, properties: {a: null}}", script, "schema: "},
		{head + "schema: {type: object, anyOf: [null]}", script, "schema: "},
		{head + "schema: {type: object, $schema: 'http://json-schema.org/draft-04/schema#'}", script, "draft-07"},
		{head + "schema: {type: object, properties: {a: {$ref: 'other.json'}}}", script, "schema: "},
		{strings.Replace(head, ": t", ": read_file", 1), script, "a built-in tool"},
		{strings.Replace(head, ": t", ": a.b", 1), script, "letters, digits"},
		{strings.Replace(head, "Use it.", "", 1), script, "when a model should use"},
		{head, "echo", "very first bytes"},
		{head, "#!/bin/sh\r\n", "CRLF"},
	} {
		if _, err := load(c[0], c[1]); !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("%q: got %v, want %s", c[0], err, c[2])
		}
	}
	version := func(manifest, program string) string {
		manifests, err := load(manifest, program)
		if err != nil || manifests[0].Timeout != wire.DefaultToolTimeout {
			t.Fatalf("%+v, %v", manifests, err)
		}
		return manifests[0].Digest
	}
	plain := version(head, script)
	if version("\ufeff"+strings.ReplaceAll(head, "\n", "\r\n\r\n"), script) != plain {
		t.Error("a BOM and CRLF change the version")
	}
	if version(head, script+"exit") == plain || version(head+"hosts: [example.com]", script) == plain || version(head+"env: {A: b}", script) == plain {
		t.Error("a change keeps the version")
	}
}

func TestExamplesLoad(t *testing.T) {
	manifests, err := Load("../../examples/tools")
	if err != nil || len(manifests) != 3 {
		t.Fatalf("%d tools, %v", len(manifests), err)
	}
	weather := manifests[2]
	if !strings.Contains(string(weather.Schema), unquoteKeyword) || strings.Contains(string(weather.Shown().Schema), unquoteKeyword) {
		t.Errorf("a model is shown %s", weather.Shown().Schema)
	}
}
