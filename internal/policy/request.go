package policy

import (
	"io"
	"iter"
	"time"

	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/wire"
)

// Request is an intent with everything that a rule may ask about it.
type Request struct {
	Agent string
	// Role is the agent's role. Empty means "default"; one that the policy lacks is denied.
	Role   string
	Intent wire.Intent
	// UnknownEnv names variables that are set to values which policy may not see.
	UnknownEnv []string
	// ToolWrites says that the tool which a call_tool intent names can change the workspace.
	ToolWrites bool
	// ByOperator says that an operator asks in the agent's name, and so needs none of its tools.
	ByOperator bool
	// Workspace is the workspace's name.
	Workspace string
	// WorkspacePath is the workspace's folder on its host, which the sandbox shows as an
	// alias of /workspace. It may be empty.
	WorkspacePath string
	// Target is the worker's name.
	Target string
	// Time is what working hours are held against. Zero means now.
	Time time.Time
	// Granted reports whether an approval of this scope is remembered. It may be nil.
	Granted func(scope string) bool
	// HasHostTier reports whether a worker that could take the job serves that tier. Nil means yes.
	HasHostTier func() bool
}

// Need is something beyond a plain sandbox that a job cannot do without.
type Need string

// The needs.
const (
	NeedNetwork  Need = "network"
	NeedHost     Need = "host" // acts on the real machine
	NeedSSHAgent Need = "ssh-agent"
)

// Judgement is a policy's answer.
type Judgement struct {
	wire.Verdict
	// Profile is the profile that a rule sets, or empty.
	Profile string
	// Timeout is a rule's default for an intent that sets none, or 0.
	Timeout time.Duration
	// Hosts is what the job would be given: host names, or presets such as "preset:npm".
	Hosts []string
	// Addresses lists the private addresses and ranges that Hosts may lead to.
	Addresses []string
	Needs     []Need
	// HostGrants has an entry for each of the [shell.Pipelines] of a job in the host tier.
	HostGrants []host.Grant
	// Impossible, if set, says why no worker could carry the job out.
	Impossible string
	// Notice is for the result's message, once the job has run.
	Notice string
	// Scopes names the kinds of action that need approval, for [Request.Granted]. It is empty
	// if any of them must never be remembered.
	Scopes   []string
	Findings []Finding
	// Discard says that the job's changes must not be applied.
	Discard bool
	// OnlyReads says that the job writes no file, not even in /tmp or $HOME.
	OnlyReads bool
}

// Finding is one match of one rule.
type Finding struct {
	Rule     string        `json:"rule"`
	Decision wire.Decision `json:"decision"`
	Reason   string        `json:"reason,omitzero"`
	// Instead tells a model what else it can do.
	Instead string `json:"instead,omitzero"`
	// Subject is the path, host or program that matched: short, and safe to print.
	Subject string `json:"subject,omitzero"`
	// Start and End are byte offsets into the command. They are equal when the finding is
	// about the intent as a whole or about its effects.
	Start int `json:"start"`
	End   int `json:"end"`
	// Scope is the key under which an approval can be remembered; empty means never.
	Scope string `json:"scope,omitzero"`
}

// Effects is what a job really changed. Paths are relative to the workspace.
type Effects struct {
	// Changes lists every file, also those under a removed folder. A folder, if listed, ends
	// with a slash. It is read once.
	Changes iter.Seq[wire.Change]
	Totals  wire.ChangeTotals
	// Before and After open a file as it was and as the job left it. A file that is absent
	// gives an error that matches [io/fs.ErrNotExist]. Both open unchanged files too.
	Before, After func(path string) (io.ReadCloser, error)
}

// DefaultBackground is [Limits.Background] where the policy sets none.
const DefaultBackground = 8

// Limits bounds one agent's jobs. Zero means unlimited.
type Limits struct {
	Concurrency int
	// Rate is the number of jobs allowed in each Per.
	Rate int
	Per  time.Duration
	// Background is the number of background jobs that may be unfinished at once.
	Background int
}
