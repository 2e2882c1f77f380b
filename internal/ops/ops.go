// Package ops is the operators' API, which dispatchers serve on sluice.ops.<operator>.<verb>.
package ops

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/workorder"
	"github.com/sluice/sluice/wire"
)

// Verb names a request, and ties its type to that of its reply.
type Verb[Request, Reply any] string

// None is an empty request or reply.
type None struct{}

// The verbs.
const (
	Log        Verb[ledger.Query, ledger.Page]        = "log"
	Operations Verb[ledger.Query, []ledger.Operation] = "operations"
	History    Verb[Job, []ledger.Event]              = "history"
	RawDiff    Verb[workorder.Diff, wire.DiffReply]   = "raw-diff"
	Cancel     Verb[Job, wire.Result]                 = "cancel"
	CancelAll  Verb[Name, int]                        = "cancel-all"
	// TakeBack submits an undo in the operator's name, and answers once it is judged.
	TakeBack Verb[Undoing, wire.Result] = "take-back"

	Ports  Verb[Job, []int]                              = "ports"
	Tunnel Verb[workorder.Tunnel, workorder.TunnelReply] = "tunnel"

	Approvals   Verb[Name, []Approval]       = "approvals"
	Approve     Verb[Ruling, wire.Result]    = "approve"
	Reject      Verb[Ruling, wire.Result]    = "reject"
	Grants      Verb[None, []registry.Grant] = "grants"
	RevokeGrant Verb[Name, None]             = "revoke-grant"

	Pause  Verb[registry.Pause, None]   = "pause"
	Resume Verb[registry.Pause, None]   = "resume"
	Pauses Verb[None, []registry.Pause] = "pauses"

	ApplyPolicy Verb[registry.PolicySource, string] = "apply-policy"
	ShowPolicy  Verb[None, registry.PolicySource]   = "show-policy"

	PutAgent    Verb[registry.Agent, registry.Agent] = "put-agent"
	RevokeAgent Verb[Name, None]                     = "revoke-agent"
	Agents      Verb[None, []registry.Agent]         = "agents"
	// UsersChanged records that an operator was added or revoked, and reloads an embedded server.
	UsersChanged Verb[ledger.Operation, None] = "users-changed"

	Workers         Verb[None, []registry.Worker]                       = "workers"
	AddWorkspace    Verb[workorder.AddWorkspace, registry.Workspace]    = "add-workspace"
	RemoveWorkspace Verb[workorder.RemoveWorkspace, registry.Workspace] = "remove-workspace"
)

// Subject is where an operator sends a verb.
func Subject(operator, verb string) string { return "sluice.ops." + operator + "." + verb }

// Name names an agent or a grant.
type Name struct {
	Name string `json:"name,omitzero"`
}

// Job names a job.
type Job struct {
	Agent string `json:"agent"`
	ID    string `json:"id"`
}

// Undoing names a job to take back, with the options of an undo intent.
type Undoing struct {
	Job
	Since bool       `json:"since,omitzero"`
	Apply wire.Apply `json:"apply,omitzero"`
}

// Ruling approves or rejects a job.
type Ruling struct {
	Job
	// Request is the [Approval.Request] that the operator saw. It is needed only for a job's second request.
	Request uint64 `json:"request,omitzero"`
	Note    string `json:"note,omitzero"`
	// RememberSeconds also grants the same kinds of action for this long.
	RememberSeconds float64 `json:"remember_seconds,omitzero"`
}

// Approval is a job that waits for an operator. Its text is redacted.
type Approval struct {
	Job
	// Request tells this wait from an earlier or later one of the same job.
	Request uint64 `json:"request"`
	// Command is the start of the command. The job's history has all of the intent.
	Command   string   `json:"command"`
	Reason    string   `json:"reason"`
	Workspace string   `json:"workspace"`
	Rules     []string `json:"rules"`
	Message   string   `json:"message"`
	Hosts     []string `json:"hosts"`
	Scopes    []string `json:"scopes"`
	// Changes is set when the command has run, and its changes are what waits.
	Changes *wire.ChangeTotals `json:"changes,omitzero"`
	Since   time.Time          `json:"since"`
	Expires time.Time          `json:"expires"`
	TraceID string             `json:"trace_id"`
}

// Client acts as one operator.
type Client struct {
	Conn     *nats.Conn
	Operator string
}

// Call sends one request.
func (c Client) Call[Request, Reply any](ctx context.Context, verb Verb[Request, Reply], request Request) (Reply, error) {
	return rpc.Call[Reply](ctx, c.Conn, Subject(c.Operator, string(verb)), request)
}
