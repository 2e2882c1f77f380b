package wire

// Status is where a job stands.
type Status string

// A job passes through the first three statuses and ends in exactly one of the others.
const (
	StatusQueued           Status = "queued"
	StatusAwaitingApproval Status = "awaiting_approval"
	StatusRunning          Status = "running"

	StatusCompleted     Status = "completed" // with any exit code
	StatusInvalid       Status = "invalid"
	StatusDenied        Status = "denied"
	StatusRejected      Status = "rejected"
	StatusExpired       Status = "expired"
	StatusTimedOut      Status = "timed_out"
	StatusLimitExceeded Status = "limit_exceeded"
	StatusCancelled     Status = "cancelled"
	StatusConflict      Status = "conflict"
	StatusInterrupted   Status = "interrupted"
	StatusFailed        Status = "failed"
)

// Statuses lists every status.
func Statuses() []Status {
	return []Status{
		StatusQueued, StatusAwaitingApproval, StatusRunning, StatusCompleted, StatusInvalid,
		StatusDenied, StatusRejected, StatusExpired, StatusTimedOut, StatusLimitExceeded,
		StatusCancelled, StatusConflict, StatusInterrupted, StatusFailed,
	}
}

// Final reports whether a job in this status has ended.
func (s Status) Final() bool {
	return s != "" && s != StatusQueued && s != StatusAwaitingApproval && s != StatusRunning
}

// Tier is the kind of place that a job runs in.
type Tier string

// The tiers, from the least to the most that a job can do.
const (
	TierLow    Tier = "low"
	TierMedium Tier = "medium"
	TierHigh   Tier = "high"
	TierHost   Tier = "host"
)

// ChangeKind says what happened to a path.
type ChangeKind string

// The kinds of change.
const (
	Added    ChangeKind = "added"
	Modified ChangeKind = "modified"
	Deleted  ChangeKind = "deleted"
)

// Change is one changed path, relative to the workspace.
type Change struct {
	Path   string     `json:"path"`
	Change ChangeKind `json:"change"`
}

// ChangeTotals counts all of a job's changes, listed or not.
type ChangeTotals struct {
	Added    int `json:"added"`
	Modified int `json:"modified"`
	Deleted  int `json:"deleted"`
}

// Result is a job's outcome or, with Type [FrameStatus], where it stands now.
type Result struct {
	Type FrameType `json:"type"`
	// Seq is this frame's place among the job's frames.
	Seq    uint64 `json:"seq"`
	ID     string `json:"id"`
	Agent  string `json:"agent"`
	Status Status `json:"status"`
	// ExitCode is nil when nothing ran. Death by signal n is 128+n.
	ExitCode *int `json:"exit_code"`
	// Stdout and Stderr keep the head and tail of each stream, with U+FFFD for bytes that
	// are not UTF-8. Output frames carry the exact bytes.
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated"`
	// StdoutCut and StderrCut count the bytes left out between head and tail.
	StdoutCut int64 `json:"stdout_cut,omitzero"`
	StderrCut int64 `json:"stderr_cut,omitzero"`
	// StdoutObject holds the redacted standard output, if the intent asked for that.
	StdoutObject string `json:"stdout_object,omitzero"`
	// Redactions counts the secrets removed from the output.
	Redactions int    `json:"redactions"`
	Tier       Tier   `json:"tier"`
	Backend    string `json:"backend"`
	Worker     string `json:"worker"`
	Workspace  string `json:"workspace,omitzero"`
	Session    string `json:"session,omitzero"`
	// Background is set once a background job has started.
	Background bool     `json:"background,omitzero"`
	Rules      []string `json:"rules"`
	// Message tells a model what happened and what to do instead.
	Message string `json:"message"`
	// Changes is cut when long; ChangeTotals counts everything.
	Changes      []Change     `json:"changes"`
	ChangeTotals ChangeTotals `json:"change_totals,omitzero"`
	// Applied is false when nothing in the workspace changed.
	Applied    bool   `json:"applied"`
	DurationMS int64  `json:"duration_ms"`
	TraceID    string `json:"trace_id"`
}

// Settled reports whether there is nothing more to wait for: the job has ended, or runs in the background.
func (r Result) Settled() bool { return r.Status.Final() || r.Background }
