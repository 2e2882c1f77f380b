// Package wire defines what agents and Sluice send each other over NATS: subjects, intents,
// frames, results and API messages. All of it is JSON.
package wire

import "fmt"

// MaxNameLength bounds agent names and job ids.
const MaxNameLength = 64

// ValidName reports whether s matches [A-Za-z0-9_-]{1,64}, as agent names and job ids must.
func ValidName(s string) bool {
	for _, c := range []byte(s) {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (c < '0' || c > '9') && c != '_' && c != '-' {
			return false
		}
	}
	return s != "" && len(s) <= MaxNameLength
}

// CheckName returns a bad-request [Error] unless name is valid. What says which name it is.
func CheckName(what, name string) error {
	if ValidName(name) {
		return nil
	}
	return &Error{
		Code:    ErrorBadRequest,
		Message: fmt.Sprintf("the %s %.80q must be 1 to 64 letters, digits, _ or -", what, name),
	}
}

// Optional headers of an intent.
const (
	// HeaderTraceParent puts the job in a W3C trace.
	HeaderTraceParent = "traceparent"
	// HeaderWorkspace stands in for the agent's default workspace.
	HeaderWorkspace = "Sluice-Workspace"
	// HeaderTurn names the chat turn that the job belongs to. It matches an id's pattern.
	HeaderTurn = "Sluice-Turn"
	// HeaderID names the job of a run or submit request whose text has no id.
	HeaderID = "Sluice-Id"
)

// IntentSubject is where an agent publishes an intent, as a JetStream publish.
func IntentSubject(agent, id string) string { return "sluice.intents." + agent + "." + id }

// ReplySubject is where a job's frames arrive.
func ReplySubject(agent, id string) string { return "sluice.replies." + agent + "." + id }

// APISubject is where an agent sends a request.
func APISubject(agent string, verb Verb) string { return "sluice.api." + agent + "." + string(verb) }
