// Package workorder is what dispatchers send to workers. None of it is stored: the ledger is
// the queue of record, and a dispatcher repeats whatever it finds undone.
package workorder

import (
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/wire"
)

// Verb is the last token of a worker's subject.
type Verb string

// The verbs.
const (
	VerbOffer           Verb = "offer"            // Offer, unanswered
	VerbStop            Verb = "stop"             // Job → bool: whether the worker will record the job's end
	VerbDiff            Verb = "diff"             // Diff → wire.DiffReply
	VerbAddWorkspace    Verb = "add-workspace"    // AddWorkspace → registry.Workspace
	VerbRemoveWorkspace Verb = "remove-workspace" // RemoveWorkspace → registry.Workspace
	VerbDropHome        Verb = "drop-home"        // a closed session's folder → bool: whether it is gone already
	VerbControl         Verb = "control"          // Control → true
	VerbPorts           Verb = "ports"            // Job → the ports that it listens on
	VerbTunnel          Verb = "tunnel"           // Tunnel → TunnelReply
	VerbPing            Verb = "ping"             // → the worker's instance
)

// Subject is where a worker listens for a verb.
func Subject(worker string, verb Verb) string { return "sluice.worker." + worker + "." + string(verb) }

// Offer invites a worker to claim a queued job when it has a slot. A job may be offered many
// times and to several workers; the claim in the ledger decides.
type Offer struct {
	Event    ledger.Event `json:"event"`
	Revision uint64       `json:"revision"`
	Intent   wire.Intent  `json:"intent"`
	// Tool is the tool that Intent calls, unless that is built in.
	Tool *tool.Definition `json:"tool,omitzero"`
	// Shell is that of the job's session. Intent already has its directory and plain variables.
	Shell *ledger.Shell `json:"shell,omitzero"`
	// First is set on the offer that follows a new job's decision.
	First bool `json:"first,omitzero"`
	// Receipt, if set, is the ack subject of the raw intent.
	Receipt string `json:"receipt,omitzero"`
}

// Job names a job, and says why it is to stop.
type Job struct {
	Agent  string `json:"agent"`
	ID     string `json:"id"`
	Reason string `json:"reason"`
	// Before, if set, spares an attempt that was offered at this revision or later.
	Before uint64 `json:"before,omitzero"`
}

// Diff asks for a page of a job's patch.
type Diff struct {
	Agent     string `json:"agent"`
	ID        string `json:"id"`
	Workspace string `json:"workspace"`
	Offset    int64  `json:"offset,omitzero"`
	Raw       bool   `json:"raw,omitzero"`
}

// AddWorkspace asks a worker to serve a folder, or to admit more agents to one that it serves.
type AddWorkspace struct {
	Worker string `json:"worker,omitzero"`
	// Name is made from the path if it is empty.
	Name   string   `json:"name,omitzero"`
	Path   string   `json:"path"`
	Agents []string `json:"agents,omitempty"`
	// Automatic is set when a command wants the folder, and no operator has chosen its agents.
	Automatic bool `json:"automatic,omitzero"`
}

// RemoveWorkspace asks a worker to stop serving a folder or, with Agents, to shut those out.
type RemoveWorkspace struct {
	Worker string   `json:"worker,omitzero"`
	Name   string   `json:"name"`
	Agents []string `json:"agents,omitempty"`
}
