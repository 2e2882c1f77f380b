// Package registry is the state that every service shares besides the ledger: agents, workers,
// the policy, pauses and remembered approvals.
package registry

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/tool"
)

// formatVersion covers everything in the two buckets.
const formatVersion = 1

// Agent is a user that may submit intents.
type Agent struct {
	Name string `json:"name"`
	Role string `json:"role"`
	// Workspace is used when an intent names none. The agent may always use it.
	Workspace string `json:"workspace,omitzero"`
	// TokenHash stands for its bearer token.
	TokenHash string `json:"token_hash,omitzero"`
	Revoked   bool   `json:"revoked,omitzero"`
}

// Pause keeps the jobs of an agent, a workspace or, with neither, the fleet from starting.
type Pause struct {
	Agent     string    `json:"agent,omitzero"`
	Workspace string    `json:"workspace,omitzero"`
	Reason    string    `json:"reason,omitzero"`
	Operator  string    `json:"operator,omitzero"`
	Since     time.Time `json:"since,omitzero"`
}

// Key is the pause's name in its table.
func (p Pause) Key() string {
	switch {
	case p.Agent != "":
		return "agent." + p.Agent
	case p.Workspace != "":
		return "workspace." + p.Workspace
	}
	return "fleet"
}

// String says what is paused.
func (p Pause) String() string {
	if p.Agent == "" && p.Workspace == "" {
		return "the fleet"
	}
	return strings.Replace(p.Key(), ".", " ", 1)
}

// Grant is a remembered approval.
type Grant struct {
	ID        string    `json:"id"`
	Agent     string    `json:"agent"`
	Workspace string    `json:"workspace"`
	Scopes    []string  `json:"scopes"`
	Operator  string    `json:"operator"`
	Job       string    `json:"job"`
	Expires   time.Time `json:"expires"`
}

// Registry is safe for concurrent use.
type Registry struct {
	// Installation tags this installation's redaction and truncation markers.
	Installation string
	// Key signs what one service tells another by a path that agents can write to.
	Key string

	Agents  *Table[Agent]
	Workers *Table[Worker]
	Pauses  *Table[Pause]
	Grants  *Table[Grant]
	Tools   *Table[tool.Definition]
	// Changed receives after any table has changed. It serves one reader.
	Changed chan struct{}

	bus      *bus.Bus
	control  jetstream.KeyValue
	policies *Table[PolicySource]
	compiled compiledPolicy
	log      *slog.Logger
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// Open loads the registry and keeps it current until Close.
func Open(ctx context.Context, b *bus.Bus, log *slog.Logger) (*Registry, error) {
	r := &Registry{Changed: make(chan struct{}, 1), bus: b, control: b.Control, log: log}
	var watching context.Context
	watching, r.stop = context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, r.stop)()
	if err := r.load(watching, b); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Registry) load(ctx context.Context, b *bus.Bus) (err error) {
	if r.Installation, r.Key, err = installation(ctx, b.Control); err != nil {
		return err
	}
	if r.Agents, err = watch[Agent](ctx, r, b.Control, "agent"); err != nil {
		return err
	}
	if r.Pauses, err = watch[Pause](ctx, r, b.Control, "pause"); err != nil {
		return err
	}
	if r.Grants, err = watch[Grant](ctx, r, b.Control, "grant"); err != nil {
		return err
	}
	if r.Tools, err = watch[tool.Definition](ctx, r, b.Control, "tool"); err != nil {
		return err
	}
	if r.policies, err = watch[PolicySource](ctx, r, b.Control, "policy"); err != nil {
		return err
	}
	r.Workers, err = watch[Worker](ctx, r, b.Fleet, "worker")
	return err
}

// Close stops the watchers.
func (r *Registry) Close() {
	r.stop()
	r.watchers.Wait()
}

func (r *Registry) notify() {
	select {
	case r.Changed <- struct{}{}:
	default:
	}
}

// Paused returns the pause that holds an agent's jobs in a workspace, if there is one.
func (r *Registry) Paused(agent, workspace string) (Pause, bool) {
	for _, scope := range []Pause{{}, {Agent: agent}, {Workspace: workspace}} {
		if pause, ok := r.Pauses.Get(scope.Key()); ok {
			return pause, true
		}
	}
	return Pause{}, false
}

func installation(ctx context.Context, control jetstream.KeyValue) (tag, key string, err error) {
	type record struct {
		Version int    `json:"v"`
		Tag     string `json:"tag"`
		Key     string `json:"key"`
	}
	current, err := modify(ctx, control, "installation", func(stored *record) (bool, error) {
		if stored.Tag != "" {
			return false, nil
		}
		tag := make([]byte, 4)
		rand.Read(tag)
		*stored = record{Version: formatVersion, Tag: hex.EncodeToString(tag), Key: rand.Text()}
		return true, nil
	})
	if current.Version > formatVersion {
		return "", "", fmt.Errorf("the registry has format %d, from a newer Sluice; upgrade this one", current.Version)
	}
	return current.Tag, current.Key, err
}

// modify changes one key by compare-and-set. Change gets the zero value for a missing key, says
// whether to write, and may be called again.
func modify[T any](ctx context.Context, bucket jetstream.KeyValue, key string, change func(*T) (bool, error)) (T, error) {
	for {
		var value T
		var revision uint64
		entry, err := bus.Insist(ctx, func(ctx context.Context) (jetstream.KeyValueEntry, error) { return bucket.Get(ctx, key) })
		if err == nil {
			revision, err = entry.Revision(), json.Unmarshal(entry.Value(), &value)
		}
		if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
			return value, err
		}
		if write, err := change(&value); err != nil || !write {
			return value, err
		}
		data, err := json.Marshal(value)
		if err != nil {
			return value, err
		}
		if _, err := bucket.Update(ctx, key, data, revision); !bus.LostRace(err) {
			return value, err
		}
	}
}
