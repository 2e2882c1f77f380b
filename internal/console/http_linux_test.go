package console_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

// visitor sends requests as a browser would, but follows no redirect.
type visitor struct {
	t      *testing.T
	base   string
	header http.Header
}

type answer struct {
	*http.Response
	text string
}

func (v visitor) send(path string, form url.Values, header ...string) answer {
	v.t.Helper()
	method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[form == nil]
	request, err := http.NewRequest(method, v.base+path, strings.NewReader(form.Encode()))
	stacktest.Must(v.t, err)
	request.Header = v.header.Clone()
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	stacktest.Must(v.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	stacktest.Must(v.t, err)
	return answer{response, string(text)}
}

func (v visitor) expect(status int, text, path string, form url.Values, header ...string) answer {
	v.t.Helper()
	got := v.send(path, form, header...)
	if got.StatusCode != status || !strings.Contains(got.text, text) {
		v.t.Fatalf("%s %v %v: want %d with %q, got %d with %.3000s", path, form, header, status, text, got.StatusCode, got.text)
	}
	return got
}

const browserKey = "the key"

func stranger(t *testing.T, base string) visitor {
	return visitor{t, base, http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}}
}

func loggedIn(t *testing.T, s *stacktest.Stack) visitor {
	base, link := loginLink(s, "admin")
	v := stranger(t, base)
	cookie := v.expect(http.StatusSeeOther, "", "/login", url.Values{"code": {link}, "browser": {browserKey}}).Cookies()[0]
	v.header.Set("Cookie", cookie.Name+"="+cookie.Value)
	return v
}

func TestApprovalsAndGuards(t *testing.T) {
	t.Parallel()
	s := stacktest.Start(t, stacktest.Options{})
	t.Run("in a browser", func(t *testing.T) { testApprovalsInABrowser(t, s.AddWorkspace(t)) }) // it starts with no jobs
	for name, test := range map[string]func(*testing.T, *stacktest.Stack){
		"guards": testGuards, "logins": testLogins, "bad input": testBadInput, "text": testTextStaysText, "long lists": testLongLists,
	} {
		t.Run(name, func(t *testing.T) { test(t, s.AddWorkspace(t)) })
	}
}

func testGuards(t *testing.T, s *stacktest.Stack) {
	id := hold(s, wire.Intent{Command: "echo private-words"})
	operator, job := loggedIn(t, s), "/default/"+id
	nobody := stranger(t, operator.base)
	for _, path := range []string{"/", "/approvals", "/approvals" + job, "/jobs", "/jobs" + job, "/jobs" + job + "/tail", "/jobs" + job + "/patch", "/fleet", "/charts"} {
		if got := nobody.expect(http.StatusUnauthorized, "sluice console", path, nil); strings.Contains(got.text, "private-words") {
			t.Errorf("%s shows a job to a stranger", path)
		}
		if policy := operator.send(path, nil).Header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") {
			t.Errorf("%s has the content policy %q", path, policy)
		}
	}
	request := fmt.Sprint(s.Call(ops.Approvals, ops.Name{})[0].Request)
	form := func(key string) url.Values {
		return url.Values{"verb": {"approve"}, "request": {request}, "scope": {"fleet"}, "browser": {key}}
	}
	for _, path := range []string{"/approvals" + job, "/jobs" + job + "/undo", "/jobs" + job + "/cancel", "/fleet/pause", "/fleet/resume", "/fleet/forget", "/logout"} {
		nobody.expect(http.StatusUnauthorized, "nothing was done", path, form(browserKey))
		operator.expect(http.StatusForbidden, "nothing was done", path, form(""))
		operator.expect(http.StatusForbidden, "cross-origin", path, form(browserKey), "Sec-Fetch-Site", "same-site")
		operator.expect(http.StatusForbidden, "cross-origin", path, form(browserKey), "Origin", "http://elsewhere.example")
		operator.send(path+"?"+form(browserKey).Encode(), nil)
	}
	stale := form(browserKey)
	stale.Set("request", "99")
	operator.expect(http.StatusBadRequest, "", "/approvals"+job, stale)
	s.AwaitStatus(id, wire.StatusAwaitingApproval)
	if pauses := s.Call(ops.Pauses, ops.None{}); len(pauses) > 0 {
		t.Fatalf("a refused request paused %v", pauses)
	}
	operator.expect(http.StatusSeeOther, "", "/approvals"+job, form(browserKey))
	s.AwaitStatus(id, wire.StatusCompleted)
	operator.expect(http.StatusBadRequest, "operator admin has already decided", "/approvals"+job, form(browserKey))
	operator.expect(http.StatusOK, "does not await approval", "/approvals"+job, nil)
}

func testLogins(t *testing.T, s *stacktest.Stack) {
	for next, want := range map[string]string{"/jobs?rule=x": "/jobs?rule=x", "//elsewhere.example": "/", "/\\elsewhere.example": "/", "/\t/elsewhere.example": "/", "https://elsewhere.example": "/"} {
		code := s.Call(ops.Login, ops.None{})
		v, form := stranger(t, strings.Split(code.URL, "/login")[0]), url.Values{"code": {code.Code}, "next": {next}}
		got := v.expect(http.StatusSeeOther, "", "/login", form)
		if cookie := got.Cookies()[0]; got.Header.Get("Location") != want || !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode {
			t.Errorf("next %q led to %q with the cookie %v", next, got.Header.Get("Location"), cookie)
		}
		v.expect(http.StatusUnauthorized, "has been used", "/login", form)
		v.expect(http.StatusUnauthorized, "", "/login", url.Values{"code": {got.Cookies()[0].Value}})
		if output := s.Output(); strings.Contains(output, code.Code) || strings.Contains(output, got.Cookies()[0].Value) {
			t.Error("the log holds a code or a token")
		}
	}
	v, unused := loggedIn(t, s), s.Call(ops.Login, ops.None{})
	if !strings.Contains(s.Output(), "console: "+v.base) || !hasOperation(s, "admin", "login") {
		t.Errorf("the ready line does not name the console, or the ledger has no login:\n%.600s", s.Output())
	}
	s.Sluice("console", "--logout")
	v.expect(http.StatusUnauthorized, "", "/jobs", nil)
	v.expect(http.StatusUnauthorized, "", "/login", url.Values{"code": {unused.Code}})
}

func testBadInput(t *testing.T, s *stacktest.Stack) {
	v := loggedIn(t, s)
	for path, cause := range map[string]string{
		"/jobs?status=done": "there is no status", "/jobs?since=1y": "no span of time", "/jobs?before=x": "not a place", "/jobs?agent=a.b": "agent name",
		"/jobs/*/x/tail": "agent name", "/jobs/default/%3E/patch": "the id", "/jobs/default/x/tail?from=-1": "number of a frame", "/charts?since=x": "no span of time",
	} {
		v.expect(http.StatusBadRequest, cause, path, nil)
	}
	v.expect(http.StatusNotFound, "has no job", "/jobs/default/absent", nil)
	v.expect(http.StatusNotFound, "no such page", "/absent", nil)
	v.expect(http.StatusOK, "No job matches", "/jobs?command=absent%FF", nil)
	for _, scope := range []string{"", "agent.", "everyone"} {
		v.expect(http.StatusBadRequest, "is not the fleet", "/fleet/pause", url.Values{"scope": {scope}, "browser": {browserKey}})
	}
	v.expect(http.StatusBadRequest, "too long", "/fleet/pause", url.Values{"scope": {"fleet"}, "browser": {browserKey}, "reason": {strings.Repeat("x", 20000)}})
}

func testTextStaysText(t *testing.T, s *stacktest.Stack) {
	const odd = "\"><i id=odd>{{.}}\u202e\x1b[2J"
	in := wire.Intent{
		Command: "echo '" + odd + "' | tee '" + odd + "' /dev/stderr", Reason: odd, Stdin: odd, Env: map[string]string{"ODD": odd},
	}
	ran, waiting := s.Expect(s.Do(in), wire.StatusCompleted, "").ID, hold(s, in)
	defer s.Call(ops.Cancel, ops.Job{Agent: "default", ID: waiting})
	invalid, err := s.Client("default").SubmitText(s.Context(), "", []byte(odd))
	stacktest.Must(t, err)
	s.Expect(s.Result(invalid), wire.StatusInvalid, "")
	v := loggedIn(t, s)
	for _, path := range []string{"/jobs", "/jobs/default/" + ran, "/jobs/default/" + invalid.ID(), "/approvals/default/" + waiting} {
		page := v.expect(http.StatusOK, `&lt;i id=odd&gt;{{.}}\u202e\x1b[2J`, path, nil).text
		for _, raw := range []string{"<i id=odd>", "\u202e", "\x1b"} {
			if at := strings.Index(page, raw); at >= 0 {
				t.Errorf("%s holds %q as it is, after %q", path, raw, page[at-80:at])
			}
		}
	}
	if page := v.expect(http.StatusOK, "", "/jobs?command="+url.QueryEscape(odd), nil).text; strings.Contains(page, "<i id=odd>") {
		t.Error("a filter's text became markup")
	}
	if patch := v.expect(http.StatusOK, odd, "/jobs/default/"+ran+"/patch", nil); !strings.HasPrefix(patch.Header.Get("Content-Disposition"), "attachment") {
		t.Error("a patch is not sent as a download")
	}
}

func testLongLists(t *testing.T, s *stacktest.Stack) {
	big := s.Run("seq 80000 > numbers; head -c 300 /dev/zero > blank")
	v := loggedIn(t, s)
	if page := v.expect(http.StatusOK, "only the start of the patch", "/jobs/default/"+big.ID, nil).text; len(page) > 1<<20 || !strings.Contains(page, "Binary file added: blank (300 bytes)") {
		t.Errorf("the page has %d bytes, or does not name the binary file", len(page))
	}
	v.expect(http.StatusOK, "\n+80000\n", "/jobs/default/"+big.ID+"/patch", nil)

	var last *client.Job
	for range 60 {
		last = s.Submit(wire.Intent{Command: "sudo page-filler"})
	}
	s.Result(last)
	first := v.expect(http.StatusOK, "Older", "/jobs?command=page-filler", nil).text
	_, older, _ := strings.Cut(first, `rel="next" href="`)
	older, _, _ = strings.Cut(older, `"`)
	second := v.expect(http.StatusOK, "Newest", strings.ReplaceAll(older, "&amp;", "&"), nil).text
	if a, b := strings.Count(first, "data-row"), strings.Count(second, "data-row"); a != 50 || b != 10 {
		t.Errorf("the two pages have %d and %d jobs", a, b)
	}
}
