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
	// Only a timeout that is not a number could fail, and Parse returns none.
	text, _ := json.Marshal(in, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

func withDefaults(in wire.Intent) wire.Intent {
	in.Action = cmp.Or(in.Action, wire.ActionExecute)
	in.Apply = cmp.Or(in.Apply, wire.ApplyAlways)
	return in
}

// checkAction holds the fields to what the action needs and can use.
func checkAction(in wire.Intent) error {
	if in.Action == wire.ActionExecute {
		switch {
		case in.Job != "" || in.Since:
			return errors.New(`"job" and "since" belong to "action": "undo"; remove them, or set that action`)
		case strings.TrimSpace(in.Command) == "":
			return errors.New(`"command" is missing or empty; send ` + example)
		case in.Stdin != "" && len(in.StdinBase64) > 0:
			return errors.New(`give "stdin" or "stdin_base64", not both`)
		case in.StdinObject != "" && len(in.Stdin)+len(in.StdinBase64) > 0:
			return errors.New(`give "stdin" or "stdin_object", not both`)
		}
		return nil
	}
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"command", in.Command != ""}, {"working_dir", in.WorkingDir != ""}, {"profile", in.Profile != ""},
		{"env", len(in.Env) > 0}, {"stdin", in.Stdin != ""}, {"stdin_base64", len(in.StdinBase64) > 0},
		{"hosts", len(in.Hosts) > 0}, {"stdin_object", in.StdinObject != ""}, {"store_stdout", in.StoreStdout},
	} {
		if field.set {
			return fmt.Errorf(`%q does not fit "action": "undo"; remove it`, field.name)
		}
	}
	if in.Job == "" {
		return errors.New(`"job" is missing; "action": "undo" needs the id of the job to take back`)
	}
	return nil
}
