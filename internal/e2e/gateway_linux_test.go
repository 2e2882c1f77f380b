package e2e

import (
	"bufio"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/wire"
)

const acceptEvents = "Accept: text/event-stream"

func TestGateway(t *testing.T) {
	shared := start(t, stacktest.Options{Policy: askingPolicy, Config: "http: {rate: 1000}"})
	for name, check := range map[string]func(*testing.T, *stacktest.Stack){
		"jobs":                  checkHTTPJobs,
		"bad requests":          checkBadRequests,
		"approval":              checkHTTPApproval,
		"events":                checkEvents,
		"sessions and tools":    checkHTTPSessions,
		"background":            checkHTTPBackground,
		"socket":                checkSocket,
		"identity":              checkIdentity,
		"MCP on stdio":          func(t *testing.T, s *stacktest.Stack) { checkMCP(t, s, "2026-07-28", false) },
		"MCP on HTTP":           func(t *testing.T, s *stacktest.Stack) { checkMCP(t, s, "2026-07-28", true) },
		"older MCP on HTTP":     func(t *testing.T, s *stacktest.Stack) { checkMCP(t, s, "2025-11-25", true) },
		"example in TypeScript": checkTypeScriptExample,
		"example in Go":         checkGoExample,
		"example of a pipeline": checkPipelineExample,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, shared.AddWorkspace(t))
		})
	}
}

func checkHTTPJobs(t *testing.T, s *stacktest.Stack) {
	a := newWebAgent(t, s, keyring.DefaultAgent)
	const trace = "0af7651916cd43dd8448eb211c80319c"
	const once = `{"id": "http-once", "command": "echo x >> f; cat f"}`
	first := a.result(200, "POST /v1/run", once, "traceparent: 00-"+trace+"-b7ad6b7169203331-01")
	equal(t, first.Stdout+first.TraceID, "x\n"+trace)
	equal(t, a.result(200, "POST /v1/run", once).Stdout, "x\n")
	equal(t, a.result(200, "GET /v1/jobs/http-once", "").Seq, first.Seq)
	s.Expect(a.result(200, "POST /v1/jobs", `{"command": "ls"}`, "Sluice-Id: http-once"), wire.StatusInvalid, "another intent")
	holds(t, a.ask(200, "GET /v1/jobs/http-once/diff", ""), "+++ b/f", "+x")
	equal(t, a.result(200, "POST /v1/jobs/http-once/undo", `{"undo_id": "http-undo"}`).ID, "http-undo")
	equal(t, s.Read("f"), stacktest.Absent)

	equal(t, a.result(200, "POST /v1/run", "\ufeff```json\r\n{\"command\": \"echo hi\"}\r\n```").Stdout, "hi\n")
	s.Expect(a.result(200, "POST /v1/run", `{"command": "sudo true"}`), wire.StatusDenied, "privilege")
	holds(t, a.ask(200, "POST /v1/check", `{"command": "rev"}`), `"decision":"approve"`)
	slow := a.result(202, "POST /v1/jobs", `{"command": "sleep 300"}`)
	equal(t, a.result(200, jobRoute("POST", slow.ID, "/cancel"), "").Status, wire.StatusCancelled)
}

func checkBadRequests(t *testing.T, s *stacktest.Stack) {
	a := newWebAgent(t, s, keyring.DefaultAgent)
	for _, c := range []struct {
		status             int
		route, body, cause string
	}{
		{404, "GET /v1/jobs/none", "", "no job none"},
		{404, "GET /v1/jobs/none/diff", "", "no job none"},
		{404, "GET /v1/job", "", "no such route"},
		{405, "GET /v1/run", "", "takes POST"},
		{400, "GET /v1/jobs/a.b/frames", "", "letters, digits"},
		{400, "GET /v1/jobs/none?wait=NaN", "", "wait must be"},
		{400, "GET /v1/jobs/none/frames?seq=-1", "", "seq must be"},
		{400, "POST /v1/run?apply=never", `{"command": "touch f"}`, "no parameter"},
		{400, "POST /v1/tools/write_file?apply=never;", `{"path": "f", "content": ""}`, "query"},
		{400, "POST /v1/jobs/a/undo", `{"id": "b"}`, "differs"},
		{400, "POST /v1/jobs/a/undo", `{"sincee": true}`, "sincee"},
		{400, "POST /v1/tools/read_file", `{"path"`, "JSON"},
		{400, "POST /v1/check", `{}`, "command"},
		{400, "GET /v1/ws", "", "WebSocket"},
		{413, "POST /v1/run", strings.Repeat(" ", 1<<20+1), "1 MiB"},
	} {
		holds(t, a.ask(c.status, c.route, c.body), c.cause)
	}
	s.Expect(a.result(200, "POST /v1/run", "ls"), wire.StatusInvalid, "")
	s.Expect(a.result(200, "POST /v1/jobs", `{"command": "ls"}`, "Sluice-Id: a.b"), wire.StatusInvalid, "letters, digits")
	a.ask(403, "POST /mcp", "{}", "Origin: https://other.test")
	equal(t, s.Read("f"), stacktest.Absent)
	a.token = ""
	equal(t, a.open("GET /schemas/openapi.json", "").StatusCode, 200)
}

func checkHTTPApproval(t *testing.T, s *stacktest.Stack) {
	a := newWebAgent(t, s, keyring.DefaultAgent)
	const asks = `{"id": "http-held", "command": "rev <<< abc"}`
	equal(t, a.result(202, "POST /v1/run", asks).Status, wire.StatusAwaitingApproval)
	equal(t, a.result(200, "GET /v1/jobs/http-held?wait=0.05", "").Status, wire.StatusAwaitingApproval)
	s.Sluice("approve", "http-held")
	equal(t, a.result(200, "GET /v1/jobs/http-held?wait=60", "").Stdout, "cba\n")
	equal(t, a.result(200, "POST /v1/run", asks).Stdout, "cba\n")
}

// readUntil returns lines up to the first that holds text.
func readUntil(t *testing.T, r io.Reader, text string) (read string) {
	t.Helper()
	for lines := bufio.NewScanner(r); !strings.Contains(read, text); read += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("the stream ended without %q: %s", text, read)
		}
	}
	return read
}

func checkEvents(t *testing.T, s *stacktest.Stack) {
	a := newWebAgent(t, s, keyring.DefaultAgent)
	live := a.open("POST /v1/run", `{"command": "printf 'one\\n\\ndata: x\\n'; sleep 300"}`, acceptEvents)
	id := live.Header.Get(wire.HeaderID)
	seen := readUntil(t, live.Body, `"one\n\ndata: x\n"`)
	live.Body.Close()
	equal(t, a.result(200, jobRoute("GET", id, ""), "").Status, wire.StatusRunning)

	_, last, _ := strings.CutLast(seen, "\nid: ")
	last, _, _ = strings.Cut(last, "\n")
	resumed := a.open(jobRoute("GET", id, "/frames"), "", "Last-Event-ID: "+last)
	result := a.result(200, jobRoute("POST", id, "/cancel"), "")
	rest, err := io.ReadAll(resumed.Body)
	stacktest.Must(t, err)
	holds(t, string(rest), "event: result\n", `"cancelled"`)
	equal(t, a.ask(200, jobRoute("GET", id, "/frames?seq=1"), ""), seen+"\n"+string(rest))
	a.ask(204, jobRoute("GET", id, "/frames"), "", fmt.Sprint("Last-Event-ID: ", result.Seq))
}

func checkHTTPSessions(t *testing.T, s *stacktest.Stack) {
	a := newWebAgent(t, s, keyring.DefaultAgent)
	session := decode[wire.Session](t, a.ask(200, "POST /v1/sessions", `{"session": "web"}`))
	a.ask(200, "POST /v1/run", `{"session": "web", "command": "mkdir sub; cd sub; export A=b"}`)
	holds(t, a.ask(200, "GET /v1/tools", ""), `"write_file"`)
	a.ask(200, "POST /v1/tools/write_file?session=web", `{"path": "f", "content": "kept"}`)
	a.ask(200, "POST /v1/tools/write_file?session=web&apply=never", `{"path": "f", "content": "tried"}`)
	equal(t, s.Read("sub/f"), "kept")
	a.ask(200, "PATCH /v1/sessions/web", `{"preferences": {"units": "metric"}}`)
	holds(t, a.ask(200, "GET /v1/sessions/"+session.ID, ""), `"A":"b"`, `"units":"metric"`, "mkdir sub")
	holds(t, a.ask(200, "GET /v1/sessions?archived=true&from=1", ""), session.ID)
	a.ask(200, "DELETE /v1/sessions/web", "")
	a.ask(404, "GET /v1/sessions/"+session.ID, "")
}

func checkHTTPBackground(t *testing.T, s *stacktest.Stack) {
	a := newWebAgent(t, s, keyring.DefaultAgent)
	job := a.result(200, "POST /v1/run", `{"session": "web-server", "background": true, "command": "cat"}`)
	equal(t, job.Status, wire.StatusRunning)
	holds(t, a.ask(200, "GET /v1/jobs?session=web-server", ""), job.ID)
	a.ask(200, jobRoute("POST", job.ID, "/input"), `{"text": "ping\n"}`)
	holds(t, a.ask(200, jobRoute("POST", job.ID, "/wait"), `{"line": "ping"}`), `"ready":true`)
	holds(t, a.ask(200, jobRoute("GET", job.ID, "/output?seq=1&wait=5"), ""), `"text":"ping\n"`)
	a.ask(200, jobRoute("POST", job.ID, "/signal"), `{"signal": "TERM"}`)
	a.ask(200, jobRoute("POST", job.ID, "/wait"), "")
	equal(t, *a.result(200, jobRoute("GET", job.ID, ""), "").ExitCode, 143)
}

type testSocket struct {
	*websocket.Conn
	t *testing.T
}

// dial gives the token as the standard WebSocket class must.
func (a webAgent) dial() testSocket {
	conn, _, err := websocket.Dial(a.t.Context(), a.url+"/v1/ws", &websocket.DialOptions{
		Subprotocols: []string{"sluice", "bearer." + a.token}, HTTPHeader: http.Header{wire.HeaderWorkspace: {a.workspace}},
	})
	stacktest.Must(a.t, err)
	a.t.Cleanup(func() { _ = conn.CloseNow() })
	equal(a.t, conn.Subprotocol(), "sluice")
	return testSocket{conn, a.t}
}

// exchange sends a message, and returns what comes until one holds awaited.
func (s testSocket) exchange(message, awaited string) (read string) {
	s.t.Helper()
	stacktest.Must(s.t, s.Write(s.t.Context(), websocket.MessageText, []byte(message)))
	for !strings.Contains(read, awaited) {
		_, data, err := s.Read(s.t.Context())
		stacktest.Must(s.t, err)
		if read += string(data) + "\n"; strings.Contains(read, `"error":`) {
			holds(s.t, read, awaited)
		}
	}
	return read
}

func checkSocket(t *testing.T, s *stacktest.Stack) {
	a := newWebAgent(t, s, keyring.DefaultAgent)
	first := a.dial()
	seen := first.exchange(`{"ref": 1, "verb": "run", "intent": {"id": "ws-slow", "command": "echo one; sleep 300"}}`, `"text":"one\n"`)
	holds(t, first.exchange(`{"ref": "b", "verb": "run", "intent": {"command": "echo two"}}`, `"stdout":"two\n"`), `{"ref":"b","id":"`)
	holds(t, first.exchange(`{"ref": 3, "verb": "approve", "id": "ws-slow"}`, "no verb"), `"ref":3`)
	holds(t, first.exchange(`{"ref": 4, "verb": "run", "command": "ls"}`, "bad_request"), `"ref":4`)
	first.exchange(`not JSON`, "bad_request")
	stacktest.Must(t, first.CloseNow())

	second := a.dial()
	second.exchange(`{"verb": "get", "id": "ws-slow"}`, `"status":"running"`)
	second.exchange(`{"verb": "cancel", "id": "ws-slow"}`, `"status":"cancelled"`)
	rest := second.exchange(fmt.Sprintf(`{"ref": 1, "verb": "follow", "id": "ws-slow", "seq": %d}`, strings.Count(seen, "\n")+1), `"type":"result"`)
	equal(t, second.exchange(`{"ref": 1, "verb": "follow", "id": "ws-slow"}`, `"type":"result"`), seen+rest)
	equal(t, second.exchange(`{"ref": 1, "verb": "follow", "id": "ws-slow", "seq": 99}`, `"type":"result"`), rest)
}

func checkIdentity(t *testing.T, s *stacktest.Stack) {
	owner := newWebAgent(t, s, keyring.DefaultAgent)
	theirs := owner.result(200, "POST /v1/run", `{"command": "touch f"}`).ID
	s.Sluice("agent", "add", "visitor")
	a := newWebAgent(t, s, "visitor")
	equal(t, a.result(200, "POST /v1/run", `{"command": "true"}`).Agent, "visitor")
	for _, route := range []string{"GET ", "GET /frames", "GET /diff", "POST /cancel"} {
		method, rest, _ := strings.Cut(route, " ")
		a.ask(404, jobRoute(method, theirs, rest), "")
	}
	equal(t, a.result(200, jobRoute("POST", theirs, "/undo"), "").Applied, false)
	equal(t, s.Read("f"), "")
	lacks(t, owner.ask(200, "POST /v1/run", `{"command": "echo `+owner.token+`"}`), owner.token)

	refusedEverywhere := func(token string) {
		wrong := a
		wrong.token = token
		for pattern := range a.spec.operations {
			wrong.ask(401, strings.NewReplacer("{", "", "}", "").Replace(pattern), "")
		}
	}
	refusedEverywhere("")
	refusedEverywhere(strings.Replace(a.token, "visitor", "default", 1))

	// A new token ends what was opened with the old one, and revoking the agent ends the new one.
	socket, stream := a.dial(), a.open("POST /v1/run", `{"command": "sleep 300"}`, acceptEvents)
	s.Bash("rm " + keyring.Keyring{State: s.State}.TokenPath("visitor"))
	s.Sluice("agent", "add", "visitor")
	_, _, err := socket.Read(s.Context())
	equal(t, websocket.CloseStatus(err), websocket.StatusPolicyViolation)
	readUntil(t, stream.Body, "unauthorized")
	refusedEverywhere(a.token)
	a = newWebAgent(t, s, "visitor")
	a.ask(200, "POST /v1/check", `{"command": "ls"}`)
	s.Sluice("agent", "revoke", "visitor")
	refusedEverywhere(a.token)
}

func TestPrintedCurlLineWorksOverTLS(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl")
	s := stacktest.New(t, stacktest.Options{Config: "http: {cert: project/cert.pem, key: project/key.pem}"})
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	stacktest.Must(t, err)
	s.Write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})))
	holds(t, s.Try("up").Stderr, "http.key")
	s.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	s.Up()
	_, line, _ := strings.Cut(s.Output(), "\ncurl ")
	line, _, _ = strings.Cut(line, "\n")
	holds(t, line, "https://127.0.0.1:")
	lacks(t, s.Output(), keyring.Keyring{State: s.State}.Token(keyring.DefaultAgent))
	holds(t, decode[wire.Result](t, s.Bash("curl --noproxy '*' "+line)).Stdout, "cert.pem")
	equal(t, s.Do(wire.Intent{Command: "cat key.pem | wc -c"}).Stdout, "0\n")
}
