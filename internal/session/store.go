package session

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

const (
	formatVersion = 1
	streamName    = "SLUICE_SESSIONS"
	// A session has one message of each kind.
	stateKind, chatKind = "state", "chat"
	// headerPacked marks a message that is compressed, as those of an archived session are.
	headerPacked = "Sluice-Packed"
	pageSize     = 500
)

var (
	// ErrUnknown means that there is no such session.
	ErrUnknown = errors.New("no such session")
	// ErrMoved means that someone else wrote first.
	ErrMoved = errors.New("the session has been changed meanwhile")
)

// Store is safe for concurrent use.
type Store struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// Open creates the stream if it is missing.
func Open(ctx context.Context, b *bus.Bus) (*Store, error) {
	stream, err := b.Stream(ctx, jetstream.StreamConfig{Name: streamName, Subjects: []string{subject("*", "*", "*")}, MaxMsgsPerSubject: 1})
	if err != nil {
		return nil, err
	}
	return &Store{b.JS, stream}, nil
}

func subject(agent, id, kind string) string {
	return "sluice.sessions." + agent + "." + id + "." + kind
}

func (s *Store) write(ctx context.Context, subject string, value any, revision uint64, packed bool) (uint64, error) {
	msg := nats.NewMsg(subject)
	var err error
	if msg.Data, err = json.Marshal(value); err != nil {
		return 0, err
	}
	if packed {
		msg.Data = zstd.EncodeTo(nil, msg.Data)
		msg.Header.Set(headerPacked, "zstd")
	}
	ack, err := s.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(revision))
	if bus.LostRace(err) {
		return 0, ErrMoved
	}
	if err != nil {
		return 0, fmt.Errorf("store the session: %w", err)
	}
	return ack.Sequence, nil
}

func decode(msg *jetstream.RawStreamMsg, err error, into any, version *int) error {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return ErrUnknown
	}
	if err == nil && msg.Header.Get(headerPacked) != "" {
		msg.Data, err = zstd.DecodeTo(nil, msg.Data)
	}
	if err == nil {
		err = json.Unmarshal(msg.Data, into)
	}
	if *version > formatVersion {
		return fmt.Errorf("the session has format %d: %w", *version, ledger.ErrNewer)
	}
	if err != nil {
		return fmt.Errorf("read the session: %w", err)
	}
	return nil
}

func decodeRecord(msg *jetstream.RawStreamMsg, err error) (Record, error) {
	var r Record
	if err = decode(msg, err, &r, &r.Version); msg != nil {
		r.revision = msg.Sequence
	}
	return r, err
}

// Get returns a session, or [ErrUnknown].
func (s *Store) Get(ctx context.Context, agent, id string) (Record, error) {
	return decodeRecord(bus.Last(ctx, s.stream, subject(agent, id, stateKind)))
}

// Put stores a new session, or one that is unchanged since it was read. Otherwise it gives [ErrMoved].
func (s *Store) Put(ctx context.Context, r *Record) (err error) {
	r.Version = formatVersion
	r.revision, err = s.write(ctx, subject(r.Agent, r.ID, stateKind), r, r.revision, r.Archived)
	return err
}

// Use edits a session, and counts it as used. Edit may run several times.
func (s *Store) Use(ctx context.Context, agent, id string, edit func(*Record) error) (Record, error) {
	for {
		r, err := s.Get(ctx, agent, id)
		if err == nil {
			err = edit(&r)
		}
		if err != nil {
			return r, err
		}
		r.Used, r.Archived = time.Now().UTC(), false
		if err := s.Put(ctx, &r); !errors.Is(err, ErrMoved) {
			return r, err
		}
	}
}

// Delete removes a session and its conversation.
func (s *Store) Delete(ctx context.Context, agent, id string) error {
	_, err := bus.Insist(ctx, func(ctx context.Context) (any, error) {
		return nil, s.stream.Purge(ctx, jetstream.WithPurgeSubject(subject(agent, id, "*")))
	})
	return err
}

// Keeps reports whether a folder, as [Record.Home] names it, still belongs to a session.
func (s *Store) Keeps(ctx context.Context, home string) (bool, error) {
	parts := strings.Split(home, ".")
	if len(parts) != 3 {
		return false, nil
	}
	r, err := s.Get(ctx, parts[0], parts[1])
	if errors.Is(err, ErrUnknown) {
		return false, nil
	}
	return err != nil || r.Home() == home, err
}

// Count returns how many sessions an agent has.
func (s *Store) Count(ctx context.Context, agent string) (int, error) {
	subjects, err := bus.Subjects(ctx, s.js, streamName, subject(agent, "*", stateKind))
	return len(subjects), err
}

// List returns a page of an agent's sessions, in the order in which they were last written.
func (s *Store) List(ctx context.Context, agent string, request wire.SessionsRequest) (wire.SessionsReply, error) {
	page := wire.SessionsReply{Next: max(request.From, 1)}
	for range pageSize {
		r, err := decodeRecord(bus.Next(ctx, s.stream, subject(agent, "*", stateKind), page.Next))
		if errors.Is(err, ErrUnknown) {
			page.Next = 0
			break
		}
		if err != nil {
			return page, err
		}
		if page.Next = r.revision + 1; request.Archived || !r.Archived {
			page.Sessions = append(page.Sessions, r.Brief())
		}
	}
	return page, nil
}

type conversation struct {
	Version int            `json:"v"`
	Epoch   string         `json:"epoch"`
	Data    jsontext.Value `json:"data,omitzero"`
}

// Conversation returns a session's chat history, which may be empty.
func (s *Store) Conversation(ctx context.Context, r Record) (wire.Conversation, error) {
	var stored conversation
	found := wire.Conversation{Session: r.ID}
	msg, err := bus.Last(ctx, s.stream, subject(r.Agent, r.ID, chatKind))
	if err = decode(msg, err, &stored, &stored.Version); errors.Is(err, ErrUnknown) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	if found.Revision = msg.Sequence; stored.Epoch == r.Epoch {
		found.Data = stored.Data
	}
	return found, nil
}

// PutConversation returns the new revision, or [ErrMoved].
func (s *Store) PutConversation(ctx context.Context, r Record, c wire.Conversation) (uint64, error) {
	return s.write(ctx, subject(r.Agent, r.ID, chatKind), conversation{formatVersion, r.Epoch, c.Data}, c.Revision, r.Archived)
}
