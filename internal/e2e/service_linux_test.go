package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// hostServices returns the settings of a worker that offers one server twice: as open, which a rule
// allows, on port 5432, and as guarded on port 6379.
func hostServices(t *testing.T) (config, rules string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "from the host") }))
	t.Cleanup(server.Close)
	return fmt.Sprintf("host: {services: [{name: open, address: %q, port: 5432}, {name: guarded, address: %[1]q, port: 6379}]}\n", server.Listener.Addr()),
		"rules: [{name: db, decision: allow, match: {reaches: ['service:open']}}]\n"
}

func serviceOfTheHost(t *testing.T, s shell) {
	testenv.Need(t, "curl", "python3")
	const query = "curl -sS localhost:5432"
	open := []string{"service:open"}
	got := s.Expect(s.Do(wire.Intent{Command: query + `; echo "$https_proxy"; ! curl -s localhost:6379`, Hosts: open}), wire.StatusCompleted, "")
	if got.Stdout != "from the host\n\n" || got.Tier != wire.TierHigh {
		t.Errorf("got %+v", got)
	}
	if rows, dialled := connections(s.Stack, got.ID), lastEvent(s.Stack, got.ID).Dialled; rows != "service:open true true" || !slices.Equal(dialled, []string{"[service:open]:5432"}) {
		t.Errorf("the ledger has %q and %q", rows, dialled)
	}
	guarded := approvedRun(s.Stack, "curl -sS localhost:6379", "service:guarded")
	holds(t, guarded.Stdout, "from the host")
	if guarded.Message != "" {
		t.Errorf("the job was told %q", guarded.Message)
	}
	s.Expect(s.Do(wire.Intent{Command: "true", Hosts: []string{"service:none"}}), wire.StatusFailed, "offers service:none")

	// The session reaches the job's own port, and not its service.
	s.Write("own", "its own\n")
	id := s.background(wire.Intent{Command: query + " && python3 -um http.server 8000 --bind 127.0.0.1", Hosts: open})
	s.await(wire.WaitRequest{ID: id, Port: 8000})
	s.prints("curl -s localhost:8000/own", "its own\n")
	if got := s.do(query); got.Stdout != "" || !strings.Contains(got.Message, `"hosts": ["service:open"]`) {
		t.Errorf("another command of the session got %+v", got)
	}
	s.close()
}
