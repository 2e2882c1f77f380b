package chat

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const (
	historyVersion = 1
	saveAttempts   = 20
)

// history is a session's conversation as it is stored.
type history struct {
	Version int `json:"version"`
	// Summary stands for the turns that came before Turns.
	Summary string `json:"summary,omitzero"`
	Turns   []turn `json:"turns"`
}

// A turn is one message of the user's and all that followed from it.
type turn struct {
	ID      string `json:"id"`
	Message string `json:"message"`
	Steps   []step `json:"steps,omitempty"`
}

// A step is one answer of the model. Each call holds its own result, so nothing can part them.
type step struct {
	Text  string `json:"text,omitzero"`
	Calls []call `json:"calls,omitempty"`
	Extra extras `json:"extra,omitempty"`
}

type call struct {
	// ID is the model's name for the call. It is unique in its conversation, and means nothing to Sluice.
	ID        opaque `json:"id"`
	Tool      string `json:"tool"`
	Arguments string `json:"arguments"`
	Extra     extras `json:"extra,omitempty"`
	// Job is stored before it is submitted, so that a turn that is cut off leaves a trace of it.
	Job    string `json:"job,omitzero"`
	Result string `json:"result,omitzero"`
	// Settled is set once Result will not change.
	Settled bool `json:"settled,omitzero"`
}

func (t turn) clone() turn {
	t.Steps = slices.Clone(t.Steps)
	for i := range t.Steps {
		t.Steps[i].Calls = slices.Clone(t.Steps[i].Calls)
	}
	return t
}

// put adds a turn, or replaces its earlier state.
func (h *history) put(t turn) {
	if i := slices.IndexFunc(h.Turns, func(old turn) bool { return old.ID == t.ID }); i >= 0 {
		h.Turns[i] = t
	} else {
		h.Turns = append(h.Turns, t)
	}
}

// conversations is the part of the client that stores history.
type conversations interface {
	Conversation(ctx context.Context, session string) (wire.Conversation, error)
	SaveConversation(ctx context.Context, conversation wire.Conversation) (uint64, error)
}

// A store is one turn's copy of the history. Turns of one session may run at once, anywhere.
type store struct {
	history
	client   conversations
	session  string
	revision uint64
}

func (s *store) load(ctx context.Context) error {
	stored, err := s.client.Conversation(ctx, s.session)
	if err != nil {
		return err
	}
	s.history, s.revision = history{Version: historyVersion}, stored.Revision
	if len(stored.Data) == 0 {
		return nil
	}
	var format struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(stored.Data, &format) == nil && format.Version > historyVersion {
		return rpc.Errorf(wire.ErrorConflict, "this session's conversation has format %d, and this Sluice reads only up to %d; upgrade it", format.Version, historyVersion)
	}
	if format.Version != historyVersion || json.Unmarshal(stored.Data, &s.history) != nil {
		return rpc.Errorf(wire.ErrorConflict, "this session's conversation was not written by Sluice's chat; use another session")
	}
	return nil
}

// update stores a change. If another turn has written since, the change is made again on top of that.
func (s *store) update(ctx context.Context, change func(*history)) error {
	for attempt := 1; ; attempt++ {
		change(&s.history)
		data, err := json.Marshal(s.history)
		if err != nil {
			return err
		}
		revision, err := s.client.SaveConversation(ctx, wire.Conversation{Session: s.session, Revision: s.revision, Data: data})
		if err == nil {
			s.revision = revision
			return nil
		}
		if !rpc.HasCode(err, wire.ErrorConflict) || attempt == saveAttempts {
			return fmt.Errorf("store the conversation: %w", err)
		}
		if err := s.load(ctx); err != nil {
			return err
		}
	}
}
