// Package ledger is the record of every job, and the only place where a job changes state.
// A step is one event, appended by compare-and-set, so of two racing writers one wins.
package ledger

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/wire"
)

// Kind names a step in a job's life.
type Kind string

// The steps.
const (
	Waiting    Kind = "waiting"    // not judged until an earlier job of its session has ended
	Queued     Kind = "queued"     // allowed, approved, or to be tried again
	Held       Kind = "held"       // waits for an operator
	Announced  Kind = "announced"  // the webhook has been told of the wait
	Started    Kind = "started"    // a worker has claimed it
	Streaming  Kind = "streaming"  // something is about to leave the sandbox, so it cannot be retried; may repeat
	Committing Kind = "committing" // from here on it is only rolled forward
	Ended      Kind = "ended"
)

// follows reports whether a job may take step k after step previous, which is empty for a new job.
func (k Kind) follows(previous Kind) bool {
	allowed := map[Kind][]Kind{
		Waiting:    {""},
		Queued:     {"", Waiting, Held, Announced, Started},
		Held:       {"", Waiting, Started, Streaming},
		Announced:  {Held},
		Started:    {Queued},
		Streaming:  {Started, Streaming},
		Committing: {Started, Streaming},
		Ended:      {"", Waiting, Queued, Held, Announced, Started, Streaming, Committing},
	}
	return slices.Contains(allowed[k], previous)
}

// Job is what is known of a job at one step. It holds no secret.
type Job struct {
	Agent     string    `json:"agent"`
	ID        string    `json:"id"`
	TraceID   string    `json:"trace_id"`
	Submitted time.Time `json:"submitted"`
	// ParentSpan is the span of the agent's that the job belongs to, if it named one.
	ParentSpan string `json:"parent_span,omitzero"`
	// Digest tells a repeat of the intent from another one under the same id.
	Digest string `json:"digest"`
	// Intake is the raw intent's sequence in the agent's stream.
	Intake uint64 `json:"intake"`
	// Sensitive is set if the raw intent holds a secret, and must be overwritten when it goes.
	Sensitive bool `json:"sensitive,omitzero"`
	// Summary is the start of the redacted command.
	Summary string `json:"summary,omitzero"`

	// Session is a session's id, and SessionName its alias.
	Session     string `json:"session,omitzero"`
	SessionName string `json:"session_name,omitzero"`
	// Home names the session's folder on its worker. It is set if the job has the session's shell.
	Home string `json:"home,omitzero"`
	// Turn is the chat turn that the job belongs to, and Tool the tool that it calls.
	Turn string `json:"turn,omitzero"`
	Tool string `json:"tool,omitzero"`
	// ToolDigest is the version of the tool that was judged, unless it is built in.
	ToolDigest string `json:"tool_digest,omitzero"`
	// Answered is set if a function answers the call, outside any sandbox.
	Answered bool `json:"answered,omitzero"`
	// Detached is set once a Background job has started.
	Background bool `json:"background,omitzero"`
	Detached   bool `json:"detached,omitzero"`

	Role     string        `json:"role,omitzero"`
	Decision wire.Decision `json:"decision,omitzero"`
	Policy   string        `json:"policy,omitzero"`
	Rules    []string      `json:"rules,omitempty"`
	Tier     wire.Tier     `json:"tier,omitzero"`
	Profile  string        `json:"profile,omitzero"`
	// Timeout is in seconds.
	Timeout float64  `json:"timeout,omitzero"`
	Hosts   []string `json:"hosts,omitempty"`
	// Addresses lists the private addresses and ranges that Hosts may lead to.
	Addresses []string `json:"addresses,omitempty"`
	// HostGrants has an entry for each pipeline of a job in the host tier.
	HostGrants []host.Grant `json:"host_grants,omitempty"`
	// Notice is what policy wants the result's message to say.
	Notice string `json:"notice,omitzero"`
	// Needs lists what the job requires beyond a closed sandbox.
	Needs []string `json:"needs,omitempty"`
	// Grants are the remembered approvals that spared it a question.
	Grants []string `json:"grants,omitempty"`
	// Scopes are the kinds of action that approving the job can be remembered for.
	Scopes []string `json:"scopes,omitempty"`
	// Discard is set when the role's changes are never applied.
	Discard bool `json:"discard,omitzero"`
	// OnlyReads is set on a session's job that writes nothing, not even in the session's folder.
	OnlyReads bool `json:"only_reads,omitzero"`
	// Approver is who last approved or rejected the job.
	Approver string `json:"approver,omitzero"`
	// Operator is set on an undo that an operator, and not the agent, asked for.
	Operator string `json:"operator,omitzero"`
	// Undoes is the first job that an undo takes back.
	Undoes string `json:"undoes,omitzero"`

	// Workspace is empty for a job in a scratch folder.
	Workspace string `json:"workspace,omitzero"`
	// Worker serves the workspace or, for a scratch job, last claimed it.
	Worker string `json:"worker,omitzero"`
	// Instance tells one run of the worker's process from the next.
	Instance string `json:"instance,omitzero"`
	Attempt  int    `json:"attempt,omitzero"`

	// Dialled (as host:port) and Binaries grow before each new host is dialled or program is started
	// on the host, so that they are on record even if the worker dies.
	Dialled  []string      `json:"dialled,omitempty"`
	Binaries []host.Binary `json:"binaries,omitempty"`

	// Committed is set from the committing step on.
	Committed bool `json:"committed,omitzero"`

	Status wire.Status `json:"status"`
	// Since is when the job entered its status.
	Since   time.Time `json:"since"`
	Message string    `json:"message,omitzero"`
	// Frame is the seq of the last frame sent, counting the one that tells of this step.
	Frame uint64 `json:"frame"`
}

// Sealed reports whether the job has no way out of its sandbox, so that a run whose output and
// changes are dropped is as good as none.
func (j *Job) Sealed() bool {
	return len(j.Needs) == 0 && len(j.Hosts) == 0 && j.Tier != wire.TierHost && !j.Background && !j.Answered
}

// Event is one step of a job. A job's last event is its state.
type Event struct {
	Version int       `json:"v"`
	Kind    Kind      `json:"kind"`
	Time    time.Time `json:"time"`
	// Step counts the job's events from 1.
	Step int `json:"step"`
	Job
	// Intent is the text that the agent sent, redacted. Only the first event has it.
	Intent string `json:"intent,omitzero"`
	// HostOutput is the next part of the redacted output of the job's programs on the host.
	HostOutput []wire.Frame `json:"host_output,omitempty"`
	// Behind is the job that a waiting one waits for.
	Behind string `json:"behind,omitzero"`
	// Shell is what the job starts with in its session. Only the event with the decision has it.
	Shell *Shell `json:"shell,omitzero"`
	// Control says what is about to be done to a background job: input, a signal or a forwarded port.
	Control string `json:"control,omitzero"`
	// Outcome is what the command did, once it has run.
	Outcome *Outcome `json:"outcome,omitzero"`
	// Nonce lets a writer whose ack was lost recognise its own event.
	Nonce string `json:"nonce"`

	// Revision is the event's sequence in the stream; for an unwritten event, that of the one before.
	Revision  uint64 `json:"-"`
	previous  Kind
	left      wire.Status
	leftSince time.Time
}

// Outcome is the part of a result that comes from running the command.
type Outcome struct {
	// Status and Message are what the job ends with if its changes are applied.
	Status     wire.Status       `json:"status"`
	Message    string            `json:"message,omitzero"`
	ExitCode   *int              `json:"exit_code,omitzero"`
	Stdout     string            `json:"stdout,omitzero"`
	Stderr     string            `json:"stderr,omitzero"`
	StdoutCut  int64             `json:"stdout_cut,omitzero"`
	StderrCut  int64             `json:"stderr_cut,omitzero"`
	Truncated  bool              `json:"truncated,omitzero"`
	Redactions int               `json:"redactions,omitzero"`
	Backend    string            `json:"backend,omitzero"`
	Changes    []wire.Change     `json:"changes,omitempty"`
	Totals     wire.ChangeTotals `json:"change_totals,omitzero"`
	Applied    bool              `json:"applied,omitzero"`
	DurationMS int64             `json:"duration_ms"`
	// StdoutObject names the object that has the standard output.
	StdoutObject string `json:"stdout_object,omitzero"`
	// Unlisted covers the changes that Changes has no room for. See [Condense].
	Unlisted []wire.Change `json:"unlisted,omitempty"`
	// CPUMS and PeakMemory (in bytes) are the resources used, as far as the backend can tell.
	CPUMS      int64 `json:"cpu_ms,omitzero"`
	PeakMemory int64 `json:"peak_memory,omitzero"`
	// Connections lists what the proxy allowed and refused.
	Connections []Connection `json:"connections,omitempty"`
	// Limit names the limit that the job ran into.
	Limit string `json:"limit,omitzero"`
	// Shell is what the command left its session with, if it changed that.
	Shell *Shell `json:"shell,omitzero"`
}

// Changed reports whether the command changed more than modification times.
func (o *Outcome) Changed() bool { return o.Totals != wire.ChangeTotals{} }

// Next returns the unwritten event that follows e, with the same status. A new job starts from
// an Event that has only Job and Intent.
func (e Event) Next(kind Kind) Event {
	if e.Step > 0 {
		e.Intent = ""
	}
	e.previous, e.Kind, e.Time = e.Kind, kind, time.Now().UTC()
	e.HostOutput, e.Behind, e.Shell, e.Control = nil, "", nil, ""
	e.Step++
	return e
}

// Enter is [Event.Next] with a new status, which takes the next frame number.
func (e Event) Enter(kind Kind, status wire.Status, message string) Event {
	e = e.Next(kind)
	e.left, e.leftSince = e.Status, e.Since
	e.Status, e.Message, e.Since = status, message, e.Time
	e.Frame++
	return e
}

// Left returns, for an event from [Event.Enter], the status before it and when that began.
// A new job leaves the empty status, which began at its submission.
func (e Event) Left() (wire.Status, time.Time) {
	if e.Step == 1 {
		return "", e.Submitted
	}
	return e.left, e.leftSince
}

// Entered reports whether the event changed the status.
func (e Event) Entered() bool { return e.Since.Equal(e.Time) }

// Result returns the job's result or, if it has not ended, its present status.
func (e Event) Result() wire.Result {
	result := wire.Result{
		Type: wire.FrameStatus, Seq: e.Frame, ID: e.ID, Agent: e.Agent, Status: e.Status, Tier: e.Tier,
		Worker: e.Worker, Workspace: e.Workspace, Rules: e.Rules, Message: e.fullMessage(), TraceID: e.TraceID,
		Session: e.Session, Background: e.Detached,
	}
	if e.Status.Final() {
		result.Type = wire.FrameResult
	}
	if o := e.Outcome; o != nil {
		result.ExitCode, result.Backend, result.DurationMS = o.ExitCode, o.Backend, o.DurationMS
		result.Stdout, result.StdoutCut, result.Stderr, result.StderrCut = o.Stdout, o.StdoutCut, o.Stderr, o.StderrCut
		result.Truncated, result.Redactions, result.StdoutObject = o.Truncated, o.Redactions, o.StdoutObject
		result.Changes, result.ChangeTotals, result.Applied = o.Changes, o.Totals, o.Applied
	}
	return result
}

// Overview returns the job as an agent's lists show it.
func (e Event) Overview() wire.JobSummary {
	return wire.JobSummary{
		ID: e.ID, Session: e.Session, Command: e.Summary, Status: e.Status, ExitCode: e.Result().ExitCode,
		Background: e.Background, Submitted: e.Submitted,
	}
}

// Applied reports whether the job changed its workspace.
func (e Event) Applied() bool { return e.Outcome != nil && e.Outcome.Applied }

// Log writes one line about the job, with its ids. Callers pass no command or output.
func (j *Job) Log(log *slog.Logger, level slog.Level, message string, args ...any) {
	ids := []any{"agent", j.Agent, "job", j.ID, "trace_id", j.TraceID}
	log.Log(context.Background(), level, message, append(ids, args...)...)
}
