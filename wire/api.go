package wire

import (
	"fmt"
	"io"
)

// Verb is the last token of an API subject.
type Verb string

// The verbs. Each answers with the type named here, or with an [ErrorReply].
const (
	VerbRun    Verb = "run"    // Intent → Result, once the job has ended or runs in the background
	VerbSubmit Verb = "submit" // Intent → Result, once the job has been judged
	VerbGet    Verb = "get"    // JobRequest → Result
	VerbFrames Verb = "frames" // FramesRequest → FramesReply
	VerbCancel Verb = "cancel" // JobRequest → Result
	VerbCheck  Verb = "check"  // Intent → Verdict
	VerbDiff   Verb = "diff"   // DiffRequest → DiffReply
	VerbUndo   Verb = "undo"   // UndoRequest → Result, once the undo has ended

	VerbUpload   Verb = "upload"   // ObjectPart → the same without its data
	VerbDownload Verb = "download" // ObjectPart without data → the same with it
	VerbDiscard  Verb = "discard"  // ObjectPart with only Object → the same

	VerbTools Verb = "tools" // nothing → ToolsReply

	VerbSessionOpen     Verb = "session-open"     // OpenRequest → Session
	VerbSessionGet      Verb = "session-get"      // SessionRequest → Session
	VerbSessionList     Verb = "session-list"     // SessionsRequest → SessionsReply
	VerbSessionSet      Verb = "session-set"      // NotesRequest → Session
	VerbSessionClose    Verb = "session-close"    // SessionRequest → Session
	VerbConversationGet Verb = "conversation-get" // SessionRequest → Conversation
	VerbConversationPut Verb = "conversation-put" // Conversation → the same without its data

	VerbJobs   Verb = "jobs"   // SessionRequest → JobsReply
	VerbOutput Verb = "output" // OutputRequest → OutputReply
	VerbWait   Verb = "wait"   // WaitRequest → WaitReply
	VerbInput  Verb = "input"  // InputRequest → Result
	VerbSignal Verb = "signal" // SignalRequest → Result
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

// CopyDiff writes every page of a patch to w.
func CopyDiff(w io.Writer, fetch func(offset int64) (DiffReply, error)) error {
	for offset := int64(0); ; {
		page, err := fetch(offset)
		if err != nil {
			return err
		}
		if _, err := w.Write(append(page.Base64, page.Patch...)); err != nil || page.Next == 0 {
			return err
		}
		offset = page.Next
	}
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
	ErrorConflict    ErrorCode = "conflict"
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

// BacklogFull is the error for an intent that JetStream would not store.
func BacklogFull(agent, cause string) *Error {
	// Callers have checked the size, so the stream has been closed by a limit that no intent meets.
	if cause == "message size exceeds maximum allowed" {
		return &Error{Code: ErrorUnavailable, Message: "the intent was not stored: the ledger is full, and nothing may run unrecorded; " +
			"an operator must make room, and `sluice audit status` says how"}
	}
	return &Error{Code: ErrorUnavailable, Message: fmt.Sprintf(
		"the intent was not stored (%s): agent %s has too many unfinished jobs, or the store is full; try again when some have ended", cause, agent)}
}

// Refusal returns the result for an intent whose id or size keeps it from being stored.
func Refusal(agent, id string, size int) (Result, bool) {
	result := Result{Type: FrameResult, Seq: 1, Agent: agent, Status: StatusInvalid}
	if err := CheckName("id", id); err != nil {
		result.Message = err.Error()
		return result, true
	}
	result.ID = id
	if size <= MaxIntentBytes {
		return Result{}, false
	}
	result.Message = fmt.Sprintf("the intent is over the limit of %d KiB; send large content in several jobs, or with `sluice cp`", MaxIntentBytes>>10)
	return result, true
}
