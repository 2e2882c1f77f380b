package wire

import "encoding/json/jsontext"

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

// ToolsReply lists the tools of the caller's role.
type ToolsReply struct {
	Tools []Tool `json:"tools"`
}
