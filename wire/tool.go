package wire

import "encoding/json/jsontext"

// DefaultToolTimeout, in seconds, bounds a call of a tool that is not built in and sets no other.
const DefaultToolTimeout = 10

// The groups of the built-in tools. No other tool can join them.
const (
	GroupShell      = "shell"
	GroupFiles      = "files"
	GroupHistory    = "history"
	GroupBackground = "background"
)

// VerbProvide registers a tool that the caller answers on [ToolSubject]: ProvidedTool → Tool.
const VerbProvide Verb = "provide"

// Tool is something that an agent can call with [ActionCallTool].
type Tool struct {
	Name string `json:"name"`
	// Description tells a model when to use it.
	Description string `json:"description"`
	Group       string `json:"group"`
	// Schema is the JSON Schema of its arguments, which are an object.
	Schema jsontext.Value `json:"schema"`
	// ReadOnly is set if it changes nothing.
	ReadOnly bool `json:"read_only,omitzero"`
}

// BuiltIn reports whether the tool is one of Sluice's own.
func (t Tool) BuiltIn() bool {
	return t.Group == GroupShell || t.Group == GroupFiles || t.Group == GroupHistory || t.Group == GroupBackground
}

// ToolsReply lists the tools of the caller's role.
type ToolsReply struct {
	Tools []Tool `json:"tools"`
}

// ProvidedTool is a tool that a program answers over NATS.
type ProvidedTool struct {
	Tool
	// Timeout is in seconds. Zero means [DefaultToolTimeout].
	Timeout float64 `json:"timeout,omitzero"`
}

// ToolCall is the request that a provider gets. It answers with a [ToolOutput] or an [ErrorReply].
type ToolCall struct {
	// Agent is the caller, as NATS authenticated it. With Job, it identifies the call.
	Agent   string `json:"agent"`
	Job     string `json:"job"`
	Session string `json:"session,omitzero"`
	// Arguments fit the tool's schema.
	Arguments jsontext.Value `json:"arguments"`
	// Timeout is how many seconds the answer is waited for.
	Timeout float64 `json:"timeout"`
}

// ToolOutput becomes the standard output of the call's job.
type ToolOutput struct {
	Output string `json:"output"`
}

// ToolSubject is where the agent that provides a tool gets its calls.
func ToolSubject(provider, tool string) string { return "sluice.tools." + provider + "." + tool }
