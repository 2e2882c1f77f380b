package wire

import (
	"encoding/json/jsontext"
	"time"
)

// Limits on what a session holds.
const (
	// MaxSessionNotes bounds the names and values of its variables and preferences together, in bytes.
	MaxSessionNotes      = 32 << 10
	MaxConversationBytes = 768 << 10
)

// Session carries a shell's state from one command to the next. Its text is redacted.
type Session struct {
	ID string `json:"id"`
	// Name is the alias that the agent picked, if it did.
	Name  string `json:"name,omitzero"`
	Agent string `json:"agent"`
	// Workspace and Worker are fixed by its first command, or when it is opened with a workspace.
	Workspace  string `json:"workspace,omitzero"`
	Worker     string `json:"worker,omitzero"`
	WorkingDir string `json:"working_dir,omitzero"`
	// Env holds what its commands have exported.
	Env map[string]string `json:"env,omitempty"`
	// Variables and Preferences are the agent's notes. Chat shows them to the model; commands do not see them.
	Variables   map[string]string `json:"variables,omitempty"`
	Preferences map[string]string `json:"preferences,omitempty"`
	// History has its latest jobs, newest first. Only [VerbSessionGet] gives it.
	History []JobSummary `json:"history,omitempty"`
	Created time.Time    `json:"created"`
	// Used is right to within a minute.
	Used     time.Time `json:"used"`
	Archived bool      `json:"archived"`
}

// JobSummary is a job in a list.
type JobSummary struct {
	ID      string `json:"id"`
	Session string `json:"session,omitzero"`
	// Command is the start of the redacted command.
	Command    string    `json:"command"`
	Status     Status    `json:"status"`
	ExitCode   *int      `json:"exit_code"`
	Background bool      `json:"background,omitzero"`
	Submitted  time.Time `json:"submitted"`
}

// SessionRequest names one of the caller's sessions, by id or alias.
type SessionRequest struct {
	Session string `json:"session,omitzero"`
}

// OpenRequest returns the session that it names, and makes it if there is none or no name is given.
type OpenRequest struct {
	Session string `json:"session,omitzero"`
	// Workspace and WorkingDir say where a session that has run nothing yet starts.
	Workspace  string `json:"workspace,omitzero"`
	WorkingDir string `json:"working_dir,omitzero"`
}

// NotesRequest sets some of a session's variables and preferences. Null removes one.
type NotesRequest struct {
	Session     string             `json:"session"`
	Variables   map[string]*string `json:"variables,omitempty"`
	Preferences map[string]*string `json:"preferences,omitempty"`
}

// SessionsRequest asks for a page of the caller's sessions, least recently used first.
type SessionsRequest struct {
	// Archived includes the archived ones.
	Archived bool   `json:"archived,omitzero"`
	From     uint64 `json:"from,omitzero"`
}

// SessionsReply is one page of sessions, without their Env, Variables and Preferences.
type SessionsReply struct {
	Sessions []Session `json:"sessions"`
	// Next is the From of the next page, or zero after the last.
	Next uint64 `json:"next,omitzero"`
}

// Conversation is a session's chat history, as one JSON value. Secrets in its strings are redacted
// when it is stored.
type Conversation struct {
	Session string `json:"session"`
	// Revision is zero before the first write. A write must give the revision that it read, and
	// fails with [ErrorConflict] if there has been another since.
	Revision uint64         `json:"revision,omitzero"`
	Data     jsontext.Value `json:"data,omitzero"`
}
