package e2e

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/schemas"
	"github.com/sluice/sluice/wire"
)

type reference struct {
	Ref  string `json:"$ref"`
	Name string `json:"name"`
}

type operation struct {
	Parameters []reference          `json:"parameters"`
	Responses  map[string]reference `json:"responses"`
}

// openAPI holds exchanges to schemas/openapi.json.
type openAPI struct {
	file       string
	operations map[string]operation
	routes     *http.ServeMux

	mu       sync.Mutex
	compiler *jsonschema.Compiler
}

func loadOpenAPI(t *testing.T) *openAPI {
	var document struct {
		Paths map[string]map[string]operation `json:"paths"`
	}
	text, err := schemas.Files.ReadFile("openapi.json")
	stacktest.Must(t, err)
	stacktest.Must(t, json.Unmarshal(text, &document))
	o := &openAPI{
		file: filepath.Join(stacktest.Root(t), "schemas", "openapi.json"), operations: map[string]operation{},
		routes: http.NewServeMux(), compiler: jsonschema.NewCompiler(),
	}
	for path, methods := range document.Paths {
		for method, described := range methods {
			pattern := strings.ToUpper(method) + " " + path
			o.operations[pattern] = described
			o.routes.Handle(pattern, http.NotFoundHandler())
		}
	}
	return o
}

func TestOpenAPIListsEveryRoute(t *testing.T) {
	served := append(slices.Collect(maps.Keys(gateway.Routes())), chat.Route)
	slices.Sort(served)
	equal(t, strings.Join(slices.Sorted(maps.Keys(loadOpenAPI(t).operations)), "\n"), strings.Join(served, "\n"))
}

func (o *openAPI) validate(t *testing.T, pointer string, text []byte) {
	t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	schema, err := o.compiler.Compile(o.file + pointer + "/content/application~1json/schema")
	stacktest.Must(t, err)
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	stacktest.Must(t, err)
	stacktest.Must(t, schema.Validate(value))
}

// check requires that the file describes a response and, if that is a success, its request.
func (o *openAPI) check(t *testing.T, sent string, response *http.Response, received []byte) {
	t.Helper()
	_, pattern := o.routes.Handler(response.Request)
	method, path, _ := strings.Cut(pattern, " ")
	if response.StatusCode >= http.StatusBadRequest {
		o.validate(t, "#/components/responses/Error", received)
		return
	}
	at := "#/paths/" + url.PathEscape(strings.ReplaceAll(path, "/", "~1")) + "/" + strings.ToLower(method)
	status := strconv.Itoa(response.StatusCode)
	described, ok := o.operations[pattern].Responses[status]
	if !ok {
		t.Fatalf("%s has no response %s", pattern, status)
	}
	for name := range response.Request.URL.Query() {
		if !slices.Contains(o.operations[pattern].Parameters, reference{Name: name}) {
			t.Fatalf("%s has no parameter %s", pattern, name)
		}
	}
	if strings.HasPrefix(sent, "{") {
		o.validate(t, at+"/requestBody", []byte(sent))
	}
	if described.Ref == "" {
		described.Ref = at + "/responses/" + status
	}
	if response.Header.Get("Content-Type") == "application/json" {
		o.validate(t, described.Ref, received)
	}
}

func httpURL(t *testing.T, s *stacktest.Stack) string {
	return decode[map[string]any](t, s.Read("../state/stack.json"))["http"].(string)
}

// webAgent is an agent that uses the HTTP API, in the stack's workspace.
type webAgent struct {
	t                     *testing.T
	spec                  *openAPI
	url, token, workspace string
}

func newWebAgent(t *testing.T, s *stacktest.Stack, name string) webAgent {
	return webAgent{t, loadOpenAPI(t), httpURL(t, s), keyring.Keyring{State: s.State}.Token(name), filepath.Base(s.Workspace)}
}

// open sends a request such as "GET /v1/jobs", with headers such as "Accept: text/plain".
func (a webAgent) open(route, body string, headers ...string) *http.Response {
	a.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(a.t.Context(), method, a.url+path, strings.NewReader(body))
	stacktest.Must(a.t, err)
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set(wire.HeaderWorkspace, a.workspace)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	stacktest.Must(a.t, err)
	a.t.Cleanup(func() { response.Body.Close() })
	return response
}

// ask returns the body of a response that must have this status, and fit the OpenAPI file.
func (a webAgent) ask(status int, route, body string, headers ...string) string {
	a.t.Helper()
	response := a.open(route, body, headers...)
	received, err := io.ReadAll(response.Body)
	stacktest.Must(a.t, err)
	if response.StatusCode != status {
		a.t.Fatalf("%s gave %d, not %d: %s", route, response.StatusCode, status, received)
	}
	a.spec.check(a.t, body, response, received)
	return string(received)
}

func (a webAgent) result(status int, route, body string, headers ...string) wire.Result {
	a.t.Helper()
	return decode[wire.Result](a.t, a.ask(status, route, body, headers...))
}

func jobRoute(method, id, rest string) string {
	return fmt.Sprintf("%s /v1/jobs/%s%s", method, id, rest)
}
