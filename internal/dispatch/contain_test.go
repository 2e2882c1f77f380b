package dispatch

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/bus/embedded"
	"github.com/sluice/sluice/internal/frames"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// The dispatcher has no registry, so judging any intent panics.
func TestAPanicCostsOnlyItsOwnIntent(t *testing.T) {
	ctx, keys := t.Context(), keyring.Keyring{State: t.TempDir()}
	server := must(embedded.Start(keys, "127.0.0.1:0", false, slog.New(slog.DiscardHandler)))
	defer server.Close()
	conn := must(must(keys.Load(keyring.Services, keyring.Dispatcher)).Dial())
	defer conn.Close()
	var log bytes.Buffer
	b := must(bus.Open(ctx, conn, 1))
	d := &Dispatcher{Conn: conn, Log: slog.New(slog.NewTextHandler(&log, nil)), bus: b, ledger: ledger.New(b), frames: frames.New(b), ctx: ctx}

	const text = `{"command": "echo private"}`
	intake := must(b.OpenIntake(ctx, "default", 10))
	must(b.JS.Publish(ctx, wire.IntentSubject("default", "poison"), []byte(text)))
	d.handle(must(intake.Next()))
	event := must(d.ledger.Last(ctx, "default", "poison"))
	if event.Status != wire.StatusFailed || !strings.Contains(event.Message, "a fault in Sluice") || event.Intent != "" {
		t.Errorf("the job is %+v", event)
	}
	if left := must(b.Intake(ctx, "default")).CachedInfo().State.Msgs; left != 0 {
		t.Errorf("%d intents are left to be delivered again", left)
	}
	if !strings.Contains(log.String(), "nil pointer") || strings.Contains(log.String(), "private") {
		t.Errorf("the log is %s", &log)
	}

	verbs := map[string]rpc.Handler{string(wire.VerbCheck): d.check}
	must(conn.Subscribe("sluice.api.*.*", func(msg *nats.Msg) { d.answer(verbs, msg) }))
	_, err := rpc.Send[wire.Verdict](ctx, conn, &nats.Msg{Subject: wire.APISubject("default", wire.VerbCheck), Data: []byte(text)})
	if err == nil || err.Error() != errFault.Error() {
		t.Errorf("a request gave %v", err)
	}
}
