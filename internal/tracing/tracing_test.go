package tracing_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/tracing"
	"github.com/sluice/sluice/wire"
)

const (
	traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	spanID  = "00f067aa0ba902b7"
)

func TestAStuckReceiverHoldsNothingUp(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer receiver.Close()
	defer close(release)
	var log strings.Builder
	exporter, err := tracing.Start(config.Tracing{Endpoint: receiver.URL + "/token"}, "test", slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	event := ledger.Event{TraceID: traceID}.Enter(ledger.Queued, wire.StatusQueued, "")
	for range 20000 {
		exporter.Observe(&event)
	}
	exporter.Close()
	if got := log.String(); !strings.Contains(got, "dropped") || !strings.Contains(got, "not exported") || strings.Contains(got, "token") {
		t.Errorf("the log is %q", got)
	}
}

func TestBadHeadersAreNamedByLine(t *testing.T) {
	file := filepath.Join(t.TempDir(), "headers")
	if err := os.WriteFile(file, []byte("A: b\n\nKey=secret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := tracing.Start(config.Tracing{Endpoint: "http://127.0.0.1", HeadersFile: file}, "test", nil)
	if err == nil || !strings.Contains(err.Error(), "line 3") || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestParent(t *testing.T) {
	for header, want := range map[string]string{
		"00-" + traceID + "-" + spanID + "-01":                 spanID,
		"00-" + traceID + "-0000000000000000-01":               "",
		"00-" + traceID + "-" + spanID + "ab-01":               "",
		"00-" + traceID + "-not hexadecimal!-01":               "",
		"00-" + strings.Repeat("0", 32) + "-" + spanID + "-01": "",
		"": "",
	} {
		if got := tracing.Parent(header, traceID); got != want {
			t.Errorf("%q gave %q", header, got)
		}
	}
}
