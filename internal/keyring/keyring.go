// Package keyring keeps NATS credentials and bearer tokens in the state folder, and writes the
// server configuration that confines each of them.
package keyring

import (
	"cmp"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/statefile"
	"github.com/sluice/sluice/wire"
)

// Kind is a class of NATS user, and the name of the folder that holds its context files.
type Kind string

// The kinds.
const (
	Agents    Kind = "agents"
	Operators Kind = "operators"
	Services  Kind = "services"
)

// Names that every installation has.
const (
	DefaultAgent    = "default"
	DefaultOperator = "admin"
	Dispatcher      = "dispatcher"
	Worker          = "worker"
)

// Keyring is the credentials under one state folder.
type Keyring struct {
	State string
	// CA, if set, is the file that a context names as the server's authority, unless it has its own.
	CA string
}

// Path returns where a user's context file is kept.
func (k Keyring) Path(kind Kind, name string) string {
	return filepath.Join(k.State, string(kind), name+".json")
}

// Load reads a user's context. The error wraps [fs.ErrNotExist] if there is no such user.
func (k Keyring) Load(kind Kind, name string) (client.Context, error) {
	if err := wire.CheckName("name", name); err != nil {
		return client.Context{}, err
	}
	return client.LoadContext(k.Path(kind, name))
}

// Ensure makes a user's context point at url, with a new password if the user is new. An agent
// that has no bearer token gets one.
func (k Keyring) Ensure(kind Kind, name, url string) error {
	if kind == Agents && wire.ValidName(name) {
		if err := k.ensureToken(name); err != nil {
			return err
		}
	}
	context, err := k.Load(kind, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		context = client.Context{User: userName(kind, name), Password: rand.Text()}
		if kind != Services {
			context.InboxPrefix = InboxPrefix(name)
		}
	case err != nil || context.URL == url && (k.CA == "" || context.CA != ""):
		return err
	}
	context.URL, context.CA = url, cmp.Or(context.CA, k.CA)
	data, err := json.Marshal(context, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return statefile.Write(k.Path(kind, name), append(data, '\n'))
}

// Init gives the keyring the users that it cannot do without, and points every context at url.
// The default agent is made only once, so that revoking it lasts.
func (k Keyring) Init(url string) error {
	users := map[Kind][]string{Services: {Dispatcher, Worker}, Operators: {DefaultOperator}}
	if _, err := os.Stat(filepath.Join(k.State, string(Agents))); errors.Is(err, fs.ErrNotExist) {
		users[Agents] = []string{DefaultAgent}
	}
	for _, kind := range []Kind{Services, Operators, Agents} {
		names, err := k.Names(kind)
		if err != nil {
			return err
		}
		for _, name := range append(names, users[kind]...) {
			if err := k.Ensure(kind, name, url); err != nil {
				return err
			}
		}
	}
	return nil
}

// Remove deletes a user's credentials, if there are any.
func (k Keyring) Remove(kind Kind, name string) error {
	if err := wire.CheckName("name", name); err != nil {
		return err
	}
	if kind == Agents {
		if err := os.RemoveAll(k.TokenPath(name)); err != nil {
			return err
		}
	}
	return os.RemoveAll(k.Path(kind, name))
}

// Names lists the users of one kind, sorted.
func (k Keyring) Names(kind Kind) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(k.State, string(kind)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok && wire.ValidName(name) {
			names = append(names, name)
		}
	}
	return names, err
}

// Passwords returns every password and token in the keyring, for redaction.
func (k Keyring) Passwords() ([]string, error) {
	var passwords []string
	for _, kind := range []Kind{Services, Operators, Agents} {
		err := k.each(kind, func(name string, c client.Context) {
			if passwords = append(passwords, c.Password); kind == Agents && k.Token(name) != "" {
				passwords = append(passwords, k.Token(name))
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return passwords, nil
}

func (k Keyring) each(kind Kind, visit func(name string, context client.Context)) error {
	names, err := k.Names(kind)
	if err != nil {
		return err
	}
	for _, name := range names {
		context, err := k.Load(kind, name)
		if err != nil {
			return err
		}
		visit(name, context)
	}
	return nil
}

// userName keeps the kinds apart: an agent's name cannot hold a dot.
func userName(kind Kind, name string) string {
	if kind == Agents {
		return name
	}
	return string(kind) + "." + name
}

// InboxPrefix is where an agent or operator may receive answers.
func InboxPrefix(name string) string { return "_INBOX_" + name }
