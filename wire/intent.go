package wire

import "encoding/json/jsontext"

// Limits on an intent.
const (
	MaxIntentBytes = 512 << 10
	DefaultTimeout = 60   // seconds
	MaxTimeout     = 3600 // seconds
)

// Action is the kind of work that an intent asks for.
type Action string

// The actions. An empty action means [ActionExecute].
const (
	ActionExecute  Action = "execute_command"
	ActionCallTool Action = "call_tool"
	ActionUndo     Action = "undo"
)

// Risk is an agent's own estimate of a command. It can raise the tier, never lower it.
type Risk string

// The risk levels.
const (
	RiskLow    Risk = "low"
	RiskMedium Risk = "medium"
	RiskHigh   Risk = "high"
)

// Apply says when a job's changes reach the workspace.
type Apply string

// The apply modes. An empty mode means [ApplyAlways].
const (
	ApplyAlways    Apply = "always"
	ApplyOnSuccess Apply = "on_success"
	ApplyNever     Apply = "never"
)

// Intent asks for one job. Only Command is required.
type Intent struct {
	// ID names the job in a run or submit request. In a JetStream publish the subject names
	// the job, and ID must be empty or the same.
	ID     string `json:"id,omitzero"`
	Action Action `json:"action,omitzero"`
	// Command runs as `bash -c` would run it.
	Command string `json:"command,omitzero"`
	// Target is a worker's name or pool.
	Target    string `json:"target,omitzero"`
	Workspace string `json:"workspace,omitzero"`
	// WorkingDir must resolve inside the workspace or /tmp. A relative one starts at the workspace.
	WorkingDir string `json:"working_dir,omitzero"`
	// Timeout is in seconds. Zero leaves it to policy, whose default is [DefaultTimeout].
	Timeout   float64 `json:"timeout,omitzero"`
	RiskLevel Risk    `json:"risk_level,omitzero"`
	Reason    string  `json:"reason,omitzero"`
	// Session is a session's id, or an alias that is made on first use.
	Session string            `json:"session,omitzero"`
	Profile string            `json:"profile,omitzero"`
	Env     map[string]string `json:"env,omitempty"`
	Stdin   string            `json:"stdin,omitzero"`
	// StdinBase64 carries input that is not UTF-8, in place of Stdin.
	StdinBase64 []byte `json:"stdin_base64,omitempty"`
	// StdinObject is input of any size, in place of Stdin. The object is removed when the job ends.
	StdinObject ObjectRef `json:"stdin_object,omitzero"`
	// StoreStdout sends standard output to an object, which the result names, and not to frames.
	StoreStdout bool `json:"store_stdout,omitzero"`
	// Hosts asks for network access.
	Hosts []string `json:"hosts,omitempty"`
	Apply Apply    `json:"apply,omitzero"`

	// Background leaves the command running in its session, for at most Timeout: an hour by default.
	Background bool `json:"background,omitzero"`
	// Terminal gives a background job a terminal, whose output is its stdout.
	Terminal bool `json:"terminal,omitzero"`
	// Scratch lists folders of the workspace where a background job gets private space to write.
	Scratch []string `json:"scratch,omitempty"`

	// Tool and Arguments take the place of Command for [ActionCallTool].
	Tool      string         `json:"tool,omitzero"`
	Arguments jsontext.Value `json:"arguments,omitzero"`

	// Job is the job that [ActionUndo] takes back.
	Job string `json:"job,omitzero"`
	// Since extends [ActionUndo] to the agent's later jobs in the same workspace.
	Since bool `json:"since,omitzero"`
}
