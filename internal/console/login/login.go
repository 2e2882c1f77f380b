// Package login keeps the console's one-time codes and browser sessions, where every dispatcher
// finds them. Only hashes are stored.
package login

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
)

// How long a code and a session last.
const (
	CodeLife    = 5 * time.Minute
	SessionLife = 12 * time.Hour
)

const (
	formatVersion = 1
	codes         = "login.code."
	sessions      = "login.session."
)

// ErrUnknown means that a code or a session never existed, has expired or has been used up.
var ErrUnknown = errors.New("no such login")

// Store is safe for concurrent use.
type Store struct{ Bucket jetstream.KeyValue }

// Session says whom a browser acts as.
type Session struct {
	Version  int       `json:"v"`
	Operator string    `json:"operator"`
	Expires  time.Time `json:"expires"`
	// Browser is the hash of a key that the browser must send with each action.
	Browser string `json:"browser,omitzero"`
}

// From reports whether browserKey is the one that the session began with.
func (s Session) From(browserKey string) bool { return s.Browser == hash(browserKey) }

func (s Session) valid() bool { return s.Version == formatVersion && time.Now().Before(s.Expires) }

func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Issue returns a new code for an operator, and clears out what has expired.
func (s Store) Issue(ctx context.Context, operator string) (code string, expires time.Time, err error) {
	if err := s.drop(ctx, func(old Session) bool { return !old.valid() }); err != nil {
		return "", expires, err
	}
	expires = time.Now().Add(CodeLife).UTC()
	code, err = s.create(ctx, codes, Session{Operator: operator, Expires: expires})
	return code, expires, err
}

// Redeem uses a code up, and returns the token of a new session. Of two who race, one wins.
func (s Store) Redeem(ctx context.Context, code, browserKey string) (token string, err error) {
	session, entry, err := s.read(ctx, codes+hash(code))
	if err != nil {
		return "", err
	}
	if err := s.Bucket.Delete(ctx, entry.Key(), jetstream.LastRevision(entry.Revision())); bus.LostRace(err) {
		return "", ErrUnknown
	} else if err != nil {
		return "", err
	}
	session.Expires, session.Browser = time.Now().Add(SessionLife).UTC(), hash(browserKey)
	return s.create(ctx, sessions, session)
}

// Find returns the session of a token, or [ErrUnknown].
func (s Store) Find(ctx context.Context, token string) (Session, error) {
	session, _, err := s.read(ctx, sessions+hash(token))
	return session, err
}

// End ends one session.
func (s Store) End(ctx context.Context, token string) error {
	return s.Bucket.Delete(ctx, sessions+hash(token))
}

// EndAll ends an operator's sessions and unused codes.
func (s Store) EndAll(ctx context.Context, operator string) error {
	return s.drop(ctx, func(session Session) bool { return session.Operator == operator })
}

func (s Store) create(ctx context.Context, kind string, session Session) (secret string, err error) {
	secret, session.Version = rand.Text(), formatVersion
	data, err := json.Marshal(session)
	if err == nil {
		_, err = s.Bucket.Put(ctx, kind+hash(secret), data)
	}
	return secret, err
}

func (s Store) read(ctx context.Context, key string) (session Session, entry jetstream.KeyValueEntry, err error) {
	entry, err = s.Bucket.Get(ctx, key)
	if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
		return Session{}, nil, fmt.Errorf("read the logins: %w", err)
	}
	if err != nil || json.Unmarshal(entry.Value(), &session) != nil || !session.valid() {
		return Session{}, nil, ErrUnknown
	}
	return session, entry, nil
}

func (s Store) drop(ctx context.Context, unwanted func(Session) bool) error {
	watcher, err := s.Bucket.Watch(ctx, "login.>", jetstream.IgnoreDeletes())
	if err != nil {
		return err
	}
	defer watcher.Stop() //nolint:errcheck // the server also drops an unused watcher
	for entry := range watcher.Updates() {
		if entry == nil { // the end of what was stored
			return nil
		}
		var session Session
		if json.Unmarshal(entry.Value(), &session) == nil && unwanted(session) {
			if err := s.Bucket.Delete(ctx, entry.Key()); err != nil {
				return err
			}
		}
	}
	return errors.New("the connection closed while the logins were being read")
}

// The name of a session's cookie starts with CookiePrefix, and over HTTPS with SecurePrefix before that.
const CookiePrefix, SecurePrefix = "sluice-", "__Host-"
