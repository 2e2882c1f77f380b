// Package intent reads intents as models really write them. It forgives the wrapping and the
// spelling of values, and refuses whatever could be read in two ways.
package intent

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/wire"
)

// Parse reads the one intent in raw, and fills in the default Action and Apply. An error's
// text tells a model what to send instead.
func Parse(raw []byte) (wire.Intent, error) {
	if len(raw) > wire.MaxIntentBytes {
		return wire.Intent{}, fmt.Errorf("the intent has %d bytes, over the limit of %d KiB; split the work into smaller commands",
			len(raw), wire.MaxIntentBytes>>10)
	}
	members, err := extract(raw)
	if err != nil {
		return wire.Intent{}, err
	}
	in, err := decode(members)
	if err != nil {
		return wire.Intent{}, err
	}
	in = withDefaults(in)
	if err := checkAction(in); err != nil {
		return wire.Intent{}, err
	}
	return in, nil
}

// ID returns the valid id that raw gives itself, even if [Parse] refuses raw, or else "".
func ID(raw []byte) string {
	members, _ := extract(raw[:min(len(raw), wire.MaxIntentBytes)])
	var id string
	for _, m := range members {
		if m.name == "id" && (id != "" || readName(m.value, &id) != nil) {
			return ""
		}
	}
	return id
}

// Digest is equal for parsed intents that mean the same, whatever their ID.
func Digest(in wire.Intent) string {
	in = withDefaults(in)
	in.ID = ""
	in.Stdin, in.StdinBase64 = "", append([]byte(in.Stdin), in.StdinBase64...)
	in.Hosts = slices.Compact(slices.Sorted(slices.Values(in.Hosts)))
	if in.Arguments = in.Arguments.Clone(); in.Arguments != nil {
		_ = in.Arguments.Format(jsontext.ReorderRawObjects(true)) // Parse has checked it
	}
	// Only a timeout that is not a number could fail, and Parse returns none.
	text, _ := json.Marshal(in, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

func withDefaults(in wire.Intent) wire.Intent {
	if in.Action == "" && in.Tool != "" {
		in.Action = wire.ActionCallTool
	}
	in.Action = cmp.Or(in.Action, wire.ActionExecute)
	in.Apply = cmp.Or(in.Apply, wire.ApplyAlways)
	return in
}

// checkAction holds the fields to what the action needs and can use.
func checkAction(in wire.Intent) error {
	execute, tool, undo := wire.ActionExecute, wire.ActionCallTool, wire.ActionUndo
	for _, field := range []struct {
		name string
		set  bool
		fits []wire.Action
	}{
		{"command", in.Command != "", []wire.Action{execute}},
		{"working_dir", in.WorkingDir != "", []wire.Action{execute, tool}},
		{"profile", in.Profile != "", []wire.Action{execute, tool}},
		{"env", len(in.Env) > 0, []wire.Action{execute}},
		{"stdin", in.Stdin != "", []wire.Action{execute}},
		{"stdin_base64", len(in.StdinBase64) > 0, []wire.Action{execute}},
		{"hosts", len(in.Hosts) > 0, []wire.Action{execute}},
		{"stdin_object", in.StdinObject != "", []wire.Action{execute}},
		{"store_stdout", in.StoreStdout, []wire.Action{execute}},
		{"background", in.Background, []wire.Action{execute}},
		{"terminal", in.Terminal, []wire.Action{execute}},
		{"scratch", len(in.Scratch) > 0, []wire.Action{execute}},
		{"tool", in.Tool != "", []wire.Action{tool}},
		{"arguments", in.Arguments != nil, []wire.Action{tool}},
		{"job", in.Job != "", []wire.Action{undo}},
		{"since", in.Since, []wire.Action{undo}},
	} {
		if field.set && !slices.Contains(field.fits, in.Action) {
			return fmt.Errorf(`%q does not fit "action": %q; remove it, or set "action": %q`, field.name, in.Action, field.fits[0])
		}
	}
	switch {
	case in.Action == undo && in.Job == "":
		return errors.New(`"job" is missing; "action": "undo" needs the id of the job to take back`)
	case in.Action == tool && in.Tool == "":
		return errors.New(`"tool" is missing; "action": "call_tool" needs a tool's name, and its "arguments"`)
	case in.Action == execute && strings.TrimSpace(in.Command) == "":
		return errors.New(`"command" is missing or empty; send ` + example)
	case in.Stdin != "" && len(in.StdinBase64) > 0:
		return errors.New(`give "stdin" or "stdin_base64", not both`)
	case in.StdinObject != "" && len(in.Stdin)+len(in.StdinBase64) > 0:
		return errors.New(`give "stdin" or "stdin_object", not both`)
	case in.Background && in.Session == "":
		return errors.New(`a background job needs a "session", whose other commands can then reach it; any name will do`)
	case in.Background && (in.StdinObject != "" || in.StoreStdout):
		return errors.New(`"stdin_object" and "store_stdout" do not fit a background job`)
	case !in.Background && (in.Terminal || len(in.Scratch) > 0):
		return errors.New(`"terminal" and "scratch" need "background": true`)
	}
	return nil
}
