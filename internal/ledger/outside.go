package ledger

import (
	"slices"
	"strings"
)

// Connection sums up a job's connections to one host and port that ended alike.
type Connection struct {
	// Host is "*" in the entry that counts the refusals for which the list had no room.
	Host string `json:"host"`
	Port int    `json:"port"`
	// Address is the IP address last dialled or refused. It is empty if an upstream proxy chose it.
	Address string `json:"address,omitzero"`
	Allowed bool   `json:"allowed"`
	// Reason says why they were refused or, if they were allowed, why one failed.
	Reason string `json:"reason,omitzero"`
	// Credential names the worker's credential that the proxy added to requests.
	Credential    string `json:"credential,omitzero"`
	Count         int    `json:"count"`
	BytesSent     int64  `json:"bytes_sent"`
	BytesReceived int64  `json:"bytes_received"`
}

// fullMessage adds what a model must know of where the job ran, however it ended.
func (e Event) fullMessage() string {
	if e.Notice == "" && e.Binaries == nil {
		return e.Message
	}
	sentences := []string{e.Message}
	if e.Notice != "" && e.Outcome != nil && e.Outcome.ExitCode != nil {
		sentences = append(sentences, e.Notice)
	}
	var users []string
	for _, binary := range e.Binaries {
		if !slices.Contains(users, binary.User) {
			users = append(users, binary.User)
		}
	}
	if users != nil {
		sentences = append(sentences, "it ran on the real machine as "+strings.Join(users, " and ")+", which cannot be undone")
	}
	return strings.TrimPrefix(strings.Join(sentences, "; "), "; ")
}
