package wire

// Verb is the last token of an API subject.
type Verb string

// The verbs. Each answers with the type named here, or with an [ErrorReply].
const (
	VerbRun    Verb = "run"    // Intent → Result, once the job has ended
	VerbSubmit Verb = "submit" // Intent → Result, once the job has been judged
	VerbGet    Verb = "get"    // JobRequest → Result
	VerbFrames Verb = "frames" // FramesRequest → FramesReply
	VerbCancel Verb = "cancel" // JobRequest → Result
	VerbCheck  Verb = "check"  // Intent → Verdict
	VerbDiff   Verb = "diff"   // DiffRequest → DiffReply
	VerbUndo   Verb = "undo"   // UndoRequest → Result, once the undo has ended
)

// JobRequest names one of the caller's jobs.
type JobRequest struct {
	ID string `json:"id"`
}

// FramesRequest asks for a job's stored frames, starting at Seq.
type FramesRequest struct {
	ID  string `json:"id"`
	Seq uint64 `json:"seq,omitzero"`
}

// DiffRequest asks for a job's patch, starting at byte Offset.
type DiffRequest struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset,omitzero"`
}

// DiffReply is one page of a patch. It has Patch or, where the bytes are not UTF-8, Base64.
type DiffReply struct {
	Patch  string `json:"patch"`
	Base64 []byte `json:"base64,omitempty"`
	// Next is the offset of the next page, or zero after the last.
	Next int64 `json:"next,omitzero"`
}

// UndoRequest takes back the job ID.
type UndoRequest struct {
	ID    string `json:"id"`
	Since bool   `json:"since,omitzero"`
	// UndoID names the undo job itself, so that the request can be repeated safely.
	UndoID string `json:"undo_id,omitzero"`
}

// Decision is what policy says of an intent or of its changes.
type Decision string

// The decisions, from the mildest to the strictest.
const (
	Allow   Decision = "allow"
	Approve Decision = "approve"
	Deny    Decision = "deny"
)

// Verdict is policy's answer for an intent.
type Verdict struct {
	Decision Decision `json:"decision"`
	Tier     Tier     `json:"tier"`
	Rules    []string `json:"rules"`
	Message  string   `json:"message"`
}

// ErrorCode classifies an [Error].
type ErrorCode string

// The error codes.
const (
	ErrorBadRequest  ErrorCode = "bad_request"
	ErrorNotFound    ErrorCode = "not_found"
	ErrorUnavailable ErrorCode = "unavailable" // worth trying again
)

// Error is a request's failure. A job's failure is a [Result].
type Error struct {
	Code    ErrorCode `json:"code"`
	Message string    `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// ErrorReply answers a request that failed.
type ErrorReply struct {
	Error *Error `json:"error"`
}
