// Package tool turns a call of a tool into the intent that carries it out.
package tool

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
	"sync"

	"github.com/sluice/sluice/wire"
)

// Every model is sent each tool's description and schema, so both are bounded.
const (
	maxDescriptionBytes = 4 << 10
	maxSchemaBytes      = 32 << 10
	// defaultGroup is the group of a tool that names none.
	defaultGroup = "custom"
)

// Access is what a tool's program may do with the caller's workspace.
type Access string

// The kinds of access.
const (
	AccessNone  Access = "none"
	AccessRead  Access = "read"
	AccessWrite Access = "write"
)

// Definition is a tool that is not built in. It has either Files or a Provider.
type Definition struct {
	wire.Tool
	// Digest covers everything else, the files' content included.
	Digest string `json:"digest"`
	// Timeout is in seconds.
	Timeout float64 `json:"timeout"`
	// Provider is the agent that answers its calls.
	Provider string `json:"provider,omitzero"`
	// Files starts with the executable.
	Files     []File            `json:"files,omitempty"`
	Workspace Access            `json:"workspace,omitzero"`
	Hosts     []string          `json:"hosts,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Profile   string            `json:"profile,omitzero"`
}

// Provided checks a tool that an agent offers to answer.
func Provided(provider string, offered wire.ProvidedTool) (Definition, error) {
	d := Definition{Tool: offered.Tool, Timeout: offered.Timeout, Provider: provider}
	if key, err := d.complete(); err != nil {
		return d, fmt.Errorf("%s: %w", key, err)
	}
	return d, nil
}

// complete fills in the defaults and the digest, or says which key is at fault.
func (d *Definition) complete() (key string, err error) {
	d.Group, d.Timeout = cmp.Or(d.Group, defaultGroup), cmp.Or(d.Timeout, wire.DefaultToolTimeout)
	if d.Description = strings.TrimSpace(d.Description); len(d.Schema) == 0 || d.Schema.Kind() == 'n' {
		d.Schema = jsontext.Value(`{"type":"object","properties":{},"additionalProperties":false}`)
	}
	if err := wire.CheckName("name", d.Name); err != nil {
		return "name", err
	}
	if err := wire.CheckName("group", d.Group); err != nil {
		return "group", err
	}
	switch _, taken := Builtin(d.Name); {
	case taken:
		return "name", fmt.Errorf("%s is a built-in tool", d.Name)
	case d.BuiltIn():
		return "group", fmt.Errorf("%s is only for built-in tools", d.Group)
	case d.Description == "" || len(d.Description) > maxDescriptionBytes:
		return "description", fmt.Errorf("say when a model should use the tool, in at most %d KiB", maxDescriptionBytes>>10)
	case !(d.Timeout >= 0.001 && d.Timeout <= wire.MaxTimeout):
		return "timeout", fmt.Errorf("expected at least a millisecond and at most %d seconds", wire.MaxTimeout)
	case len(d.Schema) > maxSchemaBytes:
		return "schema", fmt.Errorf("it is over the limit of %d KiB", maxSchemaBytes>>10)
	}
	if _, err := compile(d.Schema); err != nil {
		return "schema", err
	}
	d.Digest = ""
	text, err := json.Marshal(d, json.Deterministic(true))
	d.Digest = digest(text)
	return "description", err
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// Shown returns the tool as a model sees it. Some model APIs refuse keywords that they do not know.
func (d Definition) Shown() wire.Tool {
	var tree any
	if strings.Contains(string(d.Schema), unquoteKeyword) && json.Unmarshal(d.Schema, &tree) == nil {
		dropKeyword(tree)
		d.Schema, _ = json.Marshal(tree, json.Deterministic(true)) // it came from JSON
	}
	return d.Tool
}

func dropKeyword(tree any) {
	switch node := tree.(type) {
	case map[string]any:
		if _, isKeyword := node[unquoteKeyword].(bool); isKeyword {
			delete(node, unquoteKeyword)
		}
		for _, child := range node {
			dropKeyword(child)
		}
	case []any:
		for _, child := range node {
			dropKeyword(child)
		}
	}
}

// compiledSchemas maps a tool's name to the *compiledVersion of its latest call.
var compiledSchemas sync.Map

type compiledVersion struct {
	source string
	*schema
}

// ReadArguments mends and checks a call's arguments.
func ReadArguments(tool wire.Tool, arguments jsontext.Value) (jsontext.Value, error) {
	cached, _ := compiledSchemas.Load(tool.Name)
	version, _ := cached.(*compiledVersion)
	if version == nil || version.source != string(tool.Schema) {
		compiled, err := compile(tool.Schema)
		if err != nil {
			return nil, err
		}
		version = &compiledVersion{string(tool.Schema), compiled}
		compiledSchemas.Store(tool.Name, version)
	}
	mended, err := version.read(arguments)
	if err != nil {
		return nil, fmt.Errorf("the arguments of %s do not fit: %w", tool.Name, err)
	}
	return mended, nil
}

// Resolve returns the intent that carries out a call. Its error tells a model what to send instead.
func (d Definition) Resolve(call wire.Intent) (wire.Intent, error) {
	arguments, err := ReadArguments(d.Tool, call.Arguments)
	if err != nil {
		return call, err
	}
	in := unattached(call, arguments, d.Timeout)
	if d.Provider != "" {
		return in, checkNoDryRun(call, d.Tool)
	}
	in.Command, in.Env, in.Hosts, in.Profile = d.script(), d.Env, slices.Clone(d.Hosts), cmp.Or(d.Profile, call.Profile)
	if d.Workspace != AccessNone {
		in.Workspace, in.WorkingDir = call.Workspace, call.WorkingDir
	}
	switch {
	case d.Workspace == AccessRead: // a tier with network could otherwise write
		in.Apply = wire.ApplyNever
	case in.Apply == wire.ApplyAlways: // a crash leaves nothing half done
		in.Apply = wire.ApplyOnSuccess
	}
	if d.Hosts != nil {
		return in, checkNoDryRun(call, d.Tool)
	}
	return in, nil
}

// unattached returns a call without its workspace and session, and with its arguments as its input.
func unattached(call wire.Intent, arguments jsontext.Value, timeout float64) wire.Intent {
	return wire.Intent{
		ID: call.ID, Action: wire.ActionCallTool, Tool: call.Tool, Arguments: call.Arguments, Stdin: string(arguments) + "\n",
		Target: call.Target, Timeout: cmp.Or(call.Timeout, timeout), RiskLevel: call.RiskLevel, Reason: call.Reason, Apply: call.Apply,
	}
}

func checkNoDryRun(call wire.Intent, tool wire.Tool) error {
	if call.Apply == wire.ApplyNever && !tool.ReadOnly {
		return errors.New(tool.Name + ` acts outside the workspace, so it has no dry run; leave out "apply"`)
	}
	return nil
}
