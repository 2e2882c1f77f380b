package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// TestSessionInContainers has a background job of tier high, with a terminal and a service of the
// host, beside commands of the other two tiers.
func TestSessionInContainers(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	testenv.Need(t, "python3")
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
	defer service.Close()
	s := stacktest.Start(t, stacktest.Options{
		Config: config(shared(t), allTiers, 0) + fmt.Sprintf("host: {services: [{name: db, address: %q, port: 5432}]}", service.Listener.Addr()),
		Policy: "rules: [{name: db, decision: allow, match: {reaches: ['service:db']}}]",
	})
	prints := func(command, want string) {
		t.Helper()
		result := s.Expect(s.Do(wire.Intent{Command: command, Session: "dev"}), wire.StatusCompleted, "")
		if expectBackend(t, result, "docker"); result.Stdout != want {
			t.Errorf("%q printed %q, want %q", command, result.Stdout, want)
		}
	}
	prints("mkdir app; cd app; export A=1; echo 2 >~/h", "")
	s.Expect(s.Result(s.Submit(wire.Intent{
		ID: "web", Session: "dev", Background: true, Terminal: true, Hosts: []string{"service:db"},
		Command: `read line; [[ -t 0 ]] && echo $line $A $(<~/h) $(curl -s localhost:5432) >/tmp/t; python3 -m http.server 8000 --bind 127.0.0.1`,
	})), wire.StatusRunning, "in the background")
	s.Sluice("input", "web", "typed")
	s.Sluice("wait", "web", "--port", "8000")
	s.Write("app/page", "live\n")
	prints("cat /tmp/t; curl -s localhost:8000/page; ! curl -s localhost:5432", "typed 1 2 served\nlive\n")

	forward := stacktest.Launch(t, s.Command("forward", "web", "0:8000"), "ready")
	if got := s.Bash("curl -sS " + strings.Fields(forward.Output())[1] + "/page"); got != "live\n" {
		t.Errorf("the forwarded port gave %q", got)
	}
	s.Sluice("signal", "web", "INT")
	s.Sluice("wait", "web")
}
