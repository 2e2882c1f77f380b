package intent

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/spell"
	"github.com/sluice/sluice/wire"
)

// minTimeout, in seconds, keeps a timeout from rounding down to none.
const minTimeout = 0.001

var fieldNames = []string{
	"command", "id", "action", "target", "workspace", "working_dir", "timeout", "risk_level", "reason",
	"session", "profile", "env", "stdin", "stdin_base64", "stdin_object", "store_stdout", "hosts", "apply", "job", "since",
	"background", "terminal", "scratch", "tool", "arguments",
}

// suggest returns the field that name stands for: other tools' word for it, or its spelling.
func suggest(name string) string {
	switch name {
	case "cmd", "script", "code", "bash", "shell":
		return "command"
	case "cwd", "workdir", "directory", "path":
		return "working_dir"
	case "description", "justification", "explanation":
		return "reason"
	case "input":
		return "stdin"
	case "dry_run":
		return "apply"
	case "session_id":
		return "session"
	case "run_in_background", "is_background", "detach":
		return "background"
	case "tty", "pty":
		return "terminal"
	case "args", "parameters", "params":
		return "arguments"
	}
	if slices.Contains(fieldNames, name) {
		return name
	}
	return spell.Nearest(name, fieldNames)
}

func decode(members []member) (wire.Intent, error) {
	var in wire.Intent
	for i, m := range members {
		// Members are few by now: an unknown or repeated one ends the loop.
		if slices.ContainsFunc(members[:i], func(earlier member) bool { return earlier.name == m.name }) {
			return in, fmt.Errorf("%q appears twice; give each field once", m.name)
		}
		if !slices.Contains(fieldNames, m.name) {
			return in, fmt.Errorf("unknown field %s; %s", quote(m.name), spell.Hint(suggest(m.name), fieldNames))
		}
		if m.value.Kind() == 'n' || string(m.value) == `""` {
			continue
		}
		if err := decodeField(&in, m); err != nil {
			return in, fmt.Errorf("%q: %w", m.name, err)
		}
	}
	return in, nil
}

func decodeField(in *wire.Intent, m member) error {
	switch m.name {
	case "id":
		return readName(m.value, &in.ID)
	case "target":
		return readName(m.value, &in.Target)
	case "workspace":
		return readName(m.value, &in.Workspace)
	case "profile":
		return readName(m.value, &in.Profile)
	case "job":
		return readName(m.value, &in.Job)
	case "command":
		return readArgument(m.value, &in.Command)
	case "working_dir":
		return readArgument(m.value, &in.WorkingDir)
	case "reason":
		return readString(m.value, &in.Reason)
	case "stdin":
		return readString(m.value, &in.Stdin)
	case "stdin_base64":
		return readBase64(m.value, &in.StdinBase64)
	case "stdin_object":
		if err := readString(m.value, (*string)(&in.StdinObject)); err != nil || in.StdinObject.Name() != "" {
			return err
		}
		return errors.New("expected an uploaded object's name, @ and its SHA-256 in lower-case hex")
	case "store_stdout":
		return readBool(m.value, &in.StoreStdout)
	case "action":
		return readChoice(m.value, &in.Action, wire.ActionExecute, wire.ActionCallTool, wire.ActionUndo)
	case "risk_level":
		return readChoice(m.value, &in.RiskLevel, wire.RiskLow, wire.RiskMedium, wire.RiskHigh)
	case "apply":
		return readChoice(m.value, &in.Apply, wire.ApplyAlways, wire.ApplyOnSuccess, wire.ApplyNever)
	case "timeout":
		return readTimeout(m.value, &in.Timeout)
	case "since":
		return readBool(m.value, &in.Since)
	case "env":
		return readEnv(m.value, &in.Env)
	case "hosts":
		return readHosts(m.value, &in.Hosts)
	case "session":
		return readName(m.value, &in.Session)
	case "background":
		return readBool(m.value, &in.Background)
	case "terminal":
		return readBool(m.value, &in.Terminal)
	case "scratch":
		return readScratch(m.value, &in.Scratch)
	case "tool":
		return readName(m.value, &in.Tool)
	default:
		return readArguments(m.value, &in.Arguments)
	}
}

func readString(value jsontext.Value, into *string) error {
	if value.Kind() != '"' {
		return fmt.Errorf("expected a string, found %s", kindOf(value))
	}
	text, err := jsontext.AppendUnquote(make([]byte, 0, len(value)), value)
	if err != nil {
		return errors.New("the string is not valid UTF-8, or has half of a \\u surrogate pair")
	}
	*into = string(text)
	return nil
}

// readScalar also takes a number or a boolean, as it was written.
func readScalar(value jsontext.Value, into *string) error {
	if kind := value.Kind(); kind == '0' || kind == 't' || kind == 'f' {
		*into = string(value)
		return nil
	}
	return readString(value, into)
}

// readArgument reads a string that the kernel must be able to pass on.
func readArgument(value jsontext.Value, into *string) error {
	if err := readString(value, into); err != nil {
		return err
	}
	return checkNoNUL(*into)
}

func checkNoNUL(text string) error {
	if strings.Contains(text, "\x00") {
		return errors.New(`a NUL character (\u0000) cannot be passed on; produce it with printf, or send it in "stdin"`)
	}
	return nil
}

func readName(value jsontext.Value, into *string) error {
	var name string
	if value.Kind() == '0' {
		name = string(value)
	} else if err := readString(value, &name); err != nil {
		return err
	}
	if !wire.ValidName(name) {
		return fmt.Errorf("expected a name of 1 to %d letters, digits, _ or -, found %s", wire.MaxNameLength, quote(name))
	}
	*into = name
	return nil
}

func readChoice[T ~string](value jsontext.Value, into *T, choices ...T) error {
	var text string
	if err := readScalar(value, &text); err != nil {
		return err
	}
	*into = T(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_"))
	if slices.Contains(choices, *into) {
		return nil
	}
	return fmt.Errorf("expected one of %q, found %s", choices, quote(text))
}

func readBool(value jsontext.Value, into *bool) error {
	var word string
	err := readChoice(value, &word, "true", "false")
	*into = word == "true"
	return err
}

func readBase64(value jsontext.Value, into *[]byte) (err error) {
	var text string
	if err := readString(value, &text); err != nil {
		return err
	}
	if *into, err = base64.StdEncoding.DecodeString(text); err != nil {
		return errors.New(`expected standard base64 with padding; plain text goes in "stdin"`)
	}
	return nil
}

func readTimeout(value jsontext.Value, into *float64) error {
	found := kindOf(value)
	var text string
	if readScalar(value, &text) == nil {
		found, text = quote(text), strings.TrimSpace(text)
	}
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil {
		var duration time.Duration
		duration, err = time.ParseDuration(text)
		seconds = duration.Seconds()
	}
	if inRange := seconds >= minTimeout && seconds <= wire.MaxTimeout; err != nil || !inRange && seconds != 0 {
		return fmt.Errorf("expected a number of seconds from %v to %d, found %s", minTimeout, wire.MaxTimeout, found)
	}
	*into = max(seconds, 0) // not -0
	return nil
}

func readEnv(value jsontext.Value, into *map[string]string) error {
	if value.Kind() != '{' {
		return fmt.Errorf(`expected an object such as {"NAME": "value"}, found %s`, kindOf(value))
	}
	members, _, err := readObject(value)
	if err != nil {
		return err
	}
	env, seen := map[string]string{}, map[string]bool{}
	for _, m := range members {
		if !validVariable(m.name) {
			return fmt.Errorf("%s is not a variable's name; use letters, digits and _, and no digit first", quote(m.name))
		}
		if seen[m.name] {
			return fmt.Errorf("%s appears twice; give each variable once", quote(m.name))
		}
		if seen[m.name] = true; m.value.Kind() == 'n' {
			continue
		}
		var text string
		if err := errors.Join(readScalar(m.value, &text), checkNoNUL(text)); err != nil {
			return fmt.Errorf("%s: %w", quote(m.name), err)
		}
		env[m.name] = text
	}
	if len(env) > 0 {
		*into = env
	}
	return nil
}

func validVariable(name string) bool {
	const digits = "0123456789"
	return name != "" && !strings.Contains(digits, name[:1]) &&
		strings.Trim(name, digits+"_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz") == ""
}

// quote shows text whole or not at all: part of a secret would escape redaction.
func quote(text string) string {
	const maxQuoted = 80
	if len(text) > maxQuoted {
		return fmt.Sprintf("(a text of %d bytes)", len(text))
	}
	return strconv.Quote(text)
}

func kindOf(value jsontext.Value) string {
	switch value.Kind() {
	case '"':
		return "a string"
	case '0':
		return "a number"
	case '[':
		return "a list"
	case '{':
		return "an object"
	default:
		return value.Kind().String()
	}
}
