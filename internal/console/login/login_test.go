package login

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/bus/embedded"
	"github.com/sluice/sluice/internal/keyring"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) Store {
	keys := keyring.Keyring{State: t.TempDir()}
	server, err := embedded.Start(keys, "127.0.0.1:0", false, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(server.Close)
	user, err := keys.Load(keyring.Services, keyring.Dispatcher)
	must(t, err)
	conn, err := user.Dial()
	must(t, err)
	t.Cleanup(conn.Close)
	b, err := bus.Open(t.Context(), conn, 1)
	must(t, err)
	return Store{b.Control}
}

func TestACodeWorksOnce(t *testing.T) {
	s := newStore(t)
	code, _, err := s.Issue(t.Context(), "admin")
	must(t, err)
	var won atomic.Int32
	var racers sync.WaitGroup
	for range 16 {
		racers.Go(func() {
			if _, err := s.Redeem(t.Context(), code, "key"); err == nil {
				won.Add(1)
			} else if !errors.Is(err, ErrUnknown) {
				t.Error(err)
			}
		})
	}
	if racers.Wait(); won.Load() != 1 {
		t.Errorf("%d sessions came of one code", won.Load())
	}
}

func TestWhatHasExpiredIsRefusedAndCleared(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	old := Session{Operator: "admin", Expires: time.Now().Add(-time.Second)}
	code, err := s.create(ctx, codes, old)
	must(t, err)
	token, err := s.create(ctx, sessions, old)
	must(t, err)
	_, redeeming := s.Redeem(ctx, code, "")
	if _, finding := s.Find(ctx, token); !errors.Is(redeeming, ErrUnknown) || !errors.Is(finding, ErrUnknown) {
		t.Errorf("got %v and %v", redeeming, finding)
	}
	code, _, err = s.Issue(ctx, "admin")
	must(t, err)
	if _, err := s.Find(ctx, code); !errors.Is(err, ErrUnknown) {
		t.Errorf("a code passed for a session: %v", err)
	}
	must(t, s.EndAll(ctx, "another"))
	if keys, err := s.Bucket.Keys(ctx); err != nil || len(keys) != 1 || strings.Contains(keys[0], code) {
		t.Errorf("the bucket holds %v, %v", keys, err)
	}
}
