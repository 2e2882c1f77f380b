package tool

import (
	"cmp"
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"path"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/wire"
)

//go:embed builtin.json
var builtinSource []byte

var builtins = sync.OnceValue(func() (tools []wire.Tool) {
	source := jsontext.Value(builtinSource).Clone()
	if err := cmp.Or(source.Compact(), json.Unmarshal(source, &tools)); err != nil {
		panic(err) // a test loads it
	}
	return tools
})

// Builtins lists Sluice's own tools.
func Builtins() []wire.Tool { return slices.Clone(builtins()) }

// Builtin returns one of Sluice's own tools.
func Builtin(name string) (wire.Tool, bool) {
	if at := slices.IndexFunc(builtins(), func(t wire.Tool) bool { return t.Name == name }); at >= 0 {
		return builtins()[at], true
	}
	return wire.Tool{}, false
}

// Unwrap returns the intent that carries out a call of a built-in tool, and any other intent as it is.
// With an error, which tells a model what to send instead, it returns the call without its session.
//
// The result keeps Tool and Arguments unless it is just what the agent could have sent itself. Such a
// command takes only the directory from its session. Such a call_tool intent is for [Answer].
func Unwrap(call wire.Intent) (wire.Intent, error) {
	if call.Action != wire.ActionCallTool {
		return call, nil
	}
	tool, isBuiltin := Builtin(call.Tool)
	if !isBuiltin {
		call.Session = ""
		return call, nil
	}
	in, err := unwrap(tool, call)
	if err != nil {
		call.Session = ""
		return call, err
	}
	return in, nil
}

func unwrap(tool wire.Tool, call wire.Intent) (wire.Intent, error) {
	arguments, err := ReadArguments(tool, call.Arguments)
	if err != nil {
		return call, err
	}
	switch tool.Name {
	case string(wire.ActionExecute), string(wire.ActionUndo):
		return asIntent(call, arguments)
	case "read_file":
		return asCommand(call, arguments, readFile)
	case "write_file":
		return asCommand(call, arguments, writeFile)
	case "edit_file":
		return asCommand(call, arguments, editFile)
	case "list_files":
		return asCommand(call, arguments, listFiles)
	}
	var a jobArguments
	if err := json.Unmarshal(arguments, &a); err != nil {
		return call, err
	}
	return unattached(call, arguments, a.Timeout+a.Wait+answerTimeout), checkNoDryRun(call, tool)
}

// asIntent lays a call's arguments over its own fields, and reads the whole as any intent.
func asIntent(call wire.Intent, arguments jsontext.Value) (wire.Intent, error) {
	in := call
	in.Action, in.Tool, in.Arguments, in.WorkingDir = wire.Action(call.Tool), "", nil, ""
	if err := json.Unmarshal(arguments, &in); err != nil {
		return call, err
	}
	if in.Action == wire.ActionUndo {
		in.Profile = ""
	} else if !path.IsAbs(in.WorkingDir) {
		in.WorkingDir = path.Join(call.WorkingDir, in.WorkingDir)
	}
	if call.Apply == wire.ApplyNever || call.Apply == wire.ApplyOnSuccess && in.Apply != wire.ApplyNever {
		in.Apply = call.Apply // arguments cannot turn a dry run into a real one
	}
	in.Timeout, in.Reason = cmp.Or(in.Timeout, call.Timeout), cmp.Or(in.Reason, call.Reason)
	text, err := json.Marshal(in)
	if err != nil {
		return call, err
	}
	return intent.Parse(text)
}

// Effective is [Unwrap] for an intent on record, which need not have been valid.
func Effective(sent wire.Intent) wire.Intent {
	in, _ := Unwrap(sent)
	in.Session = sent.Session
	return in
}
