// Package session stores sessions in JetStream, so that any dispatcher can serve them.
package session

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"maps"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

const (
	idPrefix = "ses-"
	idLength = len(idPrefix) + 26
	// hiddenValue is shown in place of a value that only the worker has.
	hiddenValue = "(kept on the worker)"
)

// Record is a session as it is stored.
type Record struct {
	Version int    `json:"v"`
	Agent   string `json:"agent"`
	ID      string `json:"id"`
	Name    string `json:"name,omitzero"`
	// Epoch tells this session from one that had the same alias, and so the same id, before.
	Epoch string `json:"epoch"`
	// Worker is empty until the first command, which also fixes Workspace.
	Worker    string       `json:"worker,omitzero"`
	Workspace string       `json:"workspace,omitzero"`
	Shell     ledger.Shell `json:"shell,omitzero"`
	// Carried is the ledger revision of the event that Shell comes from.
	Carried     uint64            `json:"carried,omitzero"`
	Variables   map[string]string `json:"variables,omitempty"`
	Preferences map[string]string `json:"preferences,omitempty"`
	Created     time.Time         `json:"created"`
	Used        time.Time         `json:"used"`
	Archived    bool              `json:"archived,omitzero"`

	revision uint64
}

// New returns an unstored session. Name is its alias, or empty.
func New(agent, id, name string) Record {
	now := time.Now().UTC()
	return Record{Agent: agent, ID: id, Name: name, Epoch: strings.ToLower(rand.Text()[:12]), Created: now, Used: now}
}

// NewID returns the id of a session that has no alias.
func NewID() string { return idPrefix + strings.ToLower(rand.Text()[:idLength-len(idPrefix)]) }

// Resolve returns the id that an agent means by text, and text again if it is an alias. An alias
// leads to its id through the installation's key, so it needs no record of its own.
func Resolve(key, agent, text string) (id, name string) {
	if len(text) == idLength && strings.HasPrefix(text, idPrefix) {
		return text, ""
	}
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte("session " + agent + " " + text))
	return (idPrefix + strings.ToLower(base32.StdEncoding.EncodeToString(mac.Sum(nil))))[:idLength], text
}

// Home names the session's folder on its worker.
func (r Record) Home() string { return r.Agent + "." + r.ID + "." + r.Epoch }

// Brief is [Record.View] without what can be long.
func (r Record) Brief() wire.Session {
	return wire.Session{
		ID: r.ID, Name: r.Name, Agent: r.Agent, Workspace: r.Workspace, Worker: r.Worker, WorkingDir: r.Shell.Dir,
		Created: r.Created, Used: r.Used, Archived: r.Archived,
	}
}

// View returns the session as its agent sees it.
func (r Record) View() wire.Session {
	view := r.Brief()
	view.Variables, view.Preferences, view.Env = r.Variables, r.Preferences, Exports(r.Shell)
	return view
}

// Exports returns a shell's variables for showing.
func Exports(shell ledger.Shell) map[string]string {
	env := map[string]string{}
	maps.Copy(env, shell.Env)
	for name := range shell.Hidden {
		env[name] = hiddenValue
	}
	return env
}
