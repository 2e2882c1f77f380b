package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

// background starts a job that must go on running, and returns its id.
func (s shell) background(in wire.Intent) string {
	s.T.Helper()
	in.Background, in.Session = true, s.name
	return s.Expect(s.Result(s.Submit(in)), wire.StatusRunning, "in the background").ID
}

func (s shell) get(id string) wire.Result {
	s.T.Helper()
	result, err := s.c.Get(s.Context(), id)
	stacktest.Must(s.T, err)
	return result
}

func (s shell) await(request wire.WaitRequest) wire.WaitReply {
	s.T.Helper()
	reply, err := s.c.WaitFor(s.Context(), request)
	if stacktest.Must(s.T, err); !reply.Ready {
		output, _ := s.c.Output(s.Context(), wire.OutputRequest{ID: request.ID})
		s.T.Fatalf("%s; its output: %+v", reply.Message, output)
	}
	return reply
}

func TestBackgroundJobs(t *testing.T) {
	config, rules := hostServices(t)
	inShells(t, start(t, stacktest.Options{Config: config + "egress: {disabled: true}\nprofiles: {default: {scratch: [.own]}}", Policy: rules + "agents: {default: {limits: {background: 2, concurrency: 1}}}"}), map[string]func(*testing.T, shell){
		"a server":              backgroundServer,
		"input and signals":     backgroundInput,
		"a terminal":            backgroundTerminal,
		"what it can write":     backgroundWrites,
		"a service of the host": serviceOfTheHost,
		"the console's cookie":  forwardKeepsTheConsolesCookie,
		"its bounds":            backgroundBounds,
		"Vite's hot reloading":  viteDevServer,
	})
}

func backgroundServer(t *testing.T, s shell) {
	testenv.Need(t, "python3", "curl")
	large := make([]byte, 3<<20)
	rand.Read(large)
	s.Write("large", string(large))
	id := s.background(wire.Intent{Command: "python3 -um http.server 8000 --bind 127.0.0.1"})
	s.await(wire.WaitRequest{ID: id, Port: 8000})
	s.prints("echo one >page", "")
	holds(t, s.prints("curl -s localhost:8000/page", "one\n").Message, "the session's own")
	s.await(wire.WaitRequest{ID: id, Line: "GET /page"})
	holds(t, s.Try("wait", id, "--port", "9", "--timeout", "0.1").Stdout, "not opened port 9", "listens on [8000]")
	holds(t, s.Sluice("jobs", "--session", s.name), id, "http.server")
	for _, session := range []string{"", "another"} {
		if got := s.Do(wire.Intent{Command: "curl -s localhost:8000/page", Session: session}); *got.ExitCode == 0 {
			t.Errorf("session %q reached the server", session)
		}
	}

	forward := stacktest.Launch(t, s.Command("forward", id, "0:8000"), "ready")
	response, err := http.Get(forwarded(forward) + "/large")
	stacktest.Must(t, err)
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); !bytes.Equal(got, large) {
		t.Errorf("the forwarded port gave %d bytes and %v", len(got), err)
	}
	s.close()
	s.Expect(s.get(id), wire.StatusCancelled, "session was closed")
	forward.Wait()
	holds(t, controls(s, id), "forward: port 8000 to operator admin")
}

func forwarded(forward *stacktest.Process) string {
	return regexp.MustCompile(`http://localhost:\d+`).FindString(forward.Output())
}

func forwardKeepsTheConsolesCookie(t *testing.T, s shell) {
	testenv.Need(t, "python3", "curl")
	id := s.background(wire.Intent{Command: `python3 -uc 'import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers(); self.wfile.write(self.headers["Cookie"].encode())
h.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()'`})
	defer s.close()
	s.await(wire.WaitRequest{ID: id, Port: 8000})
	forward := stacktest.Launch(t, s.Command("forward", id, "0:8000"), "ready")
	console, code, _ := strings.Cut(strings.TrimSpace(s.Sluice("console")), "#")
	jar, _ := cookiejar.New(nil) // which, as a browser does, ignores ports
	browser := http.Client{Jar: jar}
	login, err := browser.PostForm(console, url.Values{"code": {code}, "browser": {rand.Text()}})
	stacktest.Must(t, err)
	login.Body.Close()
	cookie := jar.Cookies(login.Request.URL)[0]
	jar.SetCookies(login.Request.URL, []*http.Cookie{{Name: "app", Value: "1", Path: "/"}})

	address := strings.Replace(forwarded(forward), "localhost", login.Request.URL.Hostname(), 1)
	response, err := browser.Get(address)
	stacktest.Must(t, err)
	defer response.Body.Close()
	if got, _ := io.ReadAll(response.Body); string(got) != cookie.Name+"="+strings.Repeat("x", len(cookie.Value))+"; app=1" {
		t.Errorf("the job got the cookies %q", got)
	}
	if _, err := browser.Get(strings.Replace(address, "http", "https", 1)); err != nil {
		forward.Await("--allow-tls")
	} else {
		t.Error("TLS was passed on")
	}
}

// controls returns what the ledger says was done to a job.
func controls(s shell, id string) (all string) {
	for _, event := range s.Call(ops.History, ops.Job{Agent: keyring.DefaultAgent, ID: id}) {
		all += event.Control
	}
	return all
}

func backgroundInput(t *testing.T, s shell) {
	testenv.Need(t, "python3")
	id := strings.TrimSpace(s.Sluice("run", "--session", s.name, "--background", "--",
		`python3 -uc 'import signal, sys
signal.signal(signal.SIGHUP, lambda *_: print("reloaded"))
print("ready")
for line in sys.stdin: print("got", line, end="")
sys.exit(3)'`))
	after := s.await(wire.WaitRequest{ID: id, Line: "ready"}).Next
	token := "ghp_" + strings.Repeat("a1B2", 9)
	s.Sluice("input", id, token)
	s.await(wire.WaitRequest{ID: id, Line: "got"})
	s.Sluice("signal", id, "hup")
	holds(t, s.Sluice("wait", id, "--line", "reloaded"), "reloaded")
	holds(t, s.Try("signal", id, "nope").Stderr, "no signal")
	s.Sluice("input", id, "--close", "bye")
	output := s.Sluice("output", id, "--follow", "--from", fmt.Sprint(after))
	if !regexp.MustCompile(`^got \[.*\]\nreloaded\ngot bye\n$`).MatchString(output) || *s.get(id).ExitCode != 3 {
		t.Errorf("the output is %q, and the result %+v", output, s.get(id))
	}
	if done := controls(s, id); strings.Contains(done, token) || !strings.HasSuffix(done, "signal: SIGHUPlast input: bye\n") {
		t.Errorf("the ledger has %q", done)
	}
	holds(t, s.Try("input", id, "more").Stderr, "not running")
}

func backgroundTerminal(t *testing.T, s shell) {
	testenv.Need(t, "python3")
	id := s.background(wire.Intent{Command: "python3 -q", Terminal: true})
	s.await(wire.WaitRequest{ID: id, Line: ">>>"})
	s.Sluice("input", id, `import os; print(os.isatty(0), "\33[1m" + str(6 * 7))`)
	s.await(wire.WaitRequest{ID: id, Line: "True 42"})
	holds(t, s.Do(wire.Intent{Tool: "read_output", Arguments: jsontext.Value(`{"job": "` + id + `"}`)}).Stdout, "True 42")
	s.Sluice("cancel", id)
	holds(t, s.Expect(s.get(id), wire.StatusCancelled, "").Stdout, "True \x1b[1m42")
}

func backgroundWrites(t *testing.T, s shell) {
	in := wire.Intent{Command: "touch .own/f && echo 1 >.gen/f && echo 2 >/tmp/f && cat .gen/f && echo 3 >f", Background: true, Session: s.name, Scratch: []string{".gen"}}
	id := s.Result(s.Submit(in)).ID
	s.await(wire.WaitRequest{ID: id})
	if result := s.get(id); result.Stdout != "1\n" || !strings.Contains(result.Message, "cannot change the workspace") {
		t.Errorf("got %+v", result)
	}
	id = s.background(wire.Intent{Command: "touch f; sleep 60"})
	s.await(wire.WaitRequest{ID: id, Line: "touch"})
	s.Sluice("cancel", id)
	s.Expect(s.get(id), wire.StatusCancelled, "cannot change the workspace")
	s.prints("ls -A; cat /tmp/f", "2\n")
	s.Expect(s.do("sleep 60 >/dev/null 2>&1 &"), wire.StatusCompleted, `"background": true`)
}

func backgroundBounds(t *testing.T, s shell) {
	first := s.background(wire.Intent{Command: "sleep 60"})
	brief := s.Submit(wire.Intent{Command: "sleep 60", Background: true, Session: s.name, Timeout: 1})
	s.Expect(s.Do(wire.Intent{Command: "sleep 60", Background: true, Session: s.name}), wire.StatusDenied, "2 background jobs")
	s.await(wire.WaitRequest{ID: brief.ID()})
	s.Expect(s.get(brief.ID()), wire.StatusTimedOut, "lifetime")
	s.background(wire.Intent{Command: "sleep 60"})

	s.Sluice("pause", "--workspace", filepath.Base(s.Workspace))
	holds(t, s.Try("input", first, "x").Stderr, "paused")
	s.close()
}

func viteDevServer(t *testing.T, s shell) {
	app := filepath.Join(stacktest.Root(t), "testdata", "vite")
	if _, err := os.Stat(filepath.Join(app, "node_modules")); err != nil {
		testenv.Unavailable(t, "Vite is not installed: npm --prefix testdata/vite install --no-package-lock")
	}
	stacktest.Succeed(t, s.Exec("cp", "-a", app+"/.", s.Workspace))
	s.Write("index.html", `<script type="module" src="/src/main.ts"></script>`)
	s.Write("vite.config.ts", "export default {}\n")
	s.Write("src/main.ts", "export const greeting: string = 'hello'\n")
	id := s.background(wire.Intent{Command: "npm run dev"})
	s.await(wire.WaitRequest{ID: id, Port: 5173})
	// Vite serves a module from its cache until a file-change event tells it otherwise.
	serves := func(text string) {
		stacktest.Eventually(t, "Vite serves "+text, func() bool {
			return strings.Contains(s.do("curl -s localhost:5173/src/main.ts").Stdout, `greeting = "`+text)
		})
	}
	serves("hello")
	edit := s.Expect(s.Do(wire.Intent{
		Tool: "edit_file", Session: s.name, Arguments: jsontext.Value(`{"path": "src/main.ts", "old_text": "hello", "new_text": "changed"}`),
	}), wire.StatusCompleted, "")
	serves("changed")
	s.Undo(edit.ID)
	serves("hello")
	s.close()
	if left, _ := filepath.Glob(filepath.Join(s.Workspace, "node_modules", ".vite*")); left != nil {
		t.Errorf("the workspace has gained %v", left)
	}
}
