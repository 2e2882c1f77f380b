package gateway

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const cancelRoute = "POST /v1/jobs/{id}/cancel"

func apiRoutes() map[string]Handler {
	return map[string]Handler{
		"POST /v1/run":   runBody,
		"POST /v1/jobs":  submit,
		"POST /v1/check": answer(check),

		"GET /v1/jobs":              answer(listJobs),
		"GET /v1/jobs/{id}":         answer(getJob),
		"GET /v1/jobs/{id}/frames":  streamJob,
		"GET /v1/jobs/{id}/diff":    diffJob,
		"POST /v1/jobs/{id}/undo":   undoJob,
		cancelRoute:                 answer(cancelJob),
		"GET /v1/jobs/{id}/output":  answer(readOutput),
		"POST /v1/jobs/{id}/wait":   answer(waitFor),
		"POST /v1/jobs/{id}/input":  answer(writeInput),
		"POST /v1/jobs/{id}/signal": answer(signalJob),

		"GET /v1/tools":         answer(listTools),
		"POST /v1/tools/{name}": callTool,

		"POST /v1/sessions":             answer(openSession),
		"GET /v1/sessions":              answer(listSessions),
		"GET /v1/sessions/{session}":    answer(getSession),
		"PATCH /v1/sessions/{session}":  answer(setNotes),
		"DELETE /v1/sessions/{session}": answer(closeSession),
	}
}

// answer makes a Handler of a call whose reply is the response.
func answer[Reply any](call func(*http.Request, *client.Client) (Reply, error)) Handler {
	return func(w http.ResponseWriter, r *http.Request, c *client.Client) error {
		reply, err := call(r, c)
		if err != nil {
			return err
		}
		return WriteJSON(w, http.StatusOK, reply)
	}
}

// query reads a request's parameters, and keeps the first fault.
type query struct {
	values url.Values
	known  map[string]bool
	err    error
}

func queryOf(r *http.Request) *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = rpc.Errorf(wire.ErrorBadRequest, "the query cannot be read: %v", err)
	}
	return &query{values, map[string]bool{}, err}
}

func (q *query) text(name string) string {
	q.known[name] = true
	return q.values.Get(name)
}

func (q *query) expect(name, what string, ok bool) {
	if !ok && q.err == nil {
		q.err = rpc.Errorf(wire.ErrorBadRequest, "the parameter %s must be %s", name, what)
	}
}

func (q *query) count(name string) uint64 {
	n, err := strconv.ParseUint(cmp.Or(q.text(name), "0"), 10, 63)
	q.expect(name, "a whole number", err == nil)
	return n
}

func (q *query) seconds(name string) float64 {
	n, err := strconv.ParseFloat(cmp.Or(q.text(name), "0"), 64)
	q.expect(name, "from 0 to "+strconv.Itoa(wire.MaxWait)+" seconds", err == nil && n >= 0 && n <= wire.MaxWait)
	return n
}

func (q *query) flag(name string) bool {
	set, err := strconv.ParseBool(cmp.Or(q.text(name), "false"))
	q.expect(name, "true or false", err == nil)
	return set
}

// done also refuses parameters that were not asked for: a mistyped apply=never must not apply.
func (q *query) done() error {
	for name := range q.values {
		if !q.known[name] {
			return rpc.Errorf(wire.ErrorBadRequest, "this route has no parameter %.64q; see /schemas/openapi.json", name)
		}
	}
	return q.err
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// IntentOptions passes on the headers that an intent may have.
func IntentOptions(header http.Header) (found []client.Option) {
	if value := header.Get(wire.HeaderTraceParent); value != "" {
		found = append(found, client.WithTraceParent(value))
	}
	if value := header.Get(wire.HeaderWorkspace); value != "" {
		found = append(found, client.WithDefaultWorkspace(value))
	}
	return found
}

func start(w http.ResponseWriter, r *http.Request, c *client.Client, text []byte) (*client.Job, error) {
	job, err := c.SubmitText(r.Context(), cmp.Or(r.Header.Get(wire.HeaderID), intent.ID(text)), text, IntentOptions(r.Header)...)
	if err == nil && wire.ValidName(job.ID()) {
		w.Header().Set(wire.HeaderID, job.ID())
		w.Header().Set("Location", "/v1/jobs/"+job.ID())
	}
	return job, err
}

func writeStatus(w http.ResponseWriter, result wire.Result) error {
	if result.Settled() {
		return WriteJSON(w, http.StatusOK, result)
	}
	return WriteJSON(w, http.StatusAccepted, result)
}

func run(w http.ResponseWriter, r *http.Request, c *client.Client, text []byte) error {
	job, err := start(w, r, c, text)
	if err != nil {
		return err
	}
	if WantsEvents(r) {
		return sendFrames(r.Context(), w, job)
	}
	result, err := settle(r.Context(), c, job, nil)
	if err != nil {
		return err
	}
	return writeStatus(w, result)
}

func runBody(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	if err := queryOf(r).done(); err != nil {
		return err
	}
	return run(w, r, c, body(r))
}

func runIntent(w http.ResponseWriter, r *http.Request, c *client.Client, in wire.Intent) error {
	text, err := json.Marshal(in)
	if err != nil {
		return rpc.Errorf(wire.ErrorBadRequest, "the request is not valid JSON in UTF-8: %v", err)
	}
	return run(w, r, c, text)
}

func submit(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	if err := queryOf(r).done(); err != nil {
		return err
	}
	job, err := start(w, r, c, body(r))
	if err != nil {
		return err
	}
	// Its first frame says that it has been judged, or that it never became a job.
	var result wire.Result
	for frame, failure := range job.Frames(r.Context()) {
		if err = failure; frame.Result != nil {
			result = *frame.Result
		} else if err == nil {
			result, err = c.Get(r.Context(), job.ID())
		}
		break
	}
	if err != nil {
		return err
	}
	return writeStatus(w, result)
}

func check(r *http.Request, c *client.Client) (wire.Verdict, error) {
	in, err := intent.Parse(body(r))
	if err != nil {
		return wire.Verdict{}, rpc.Errorf(wire.ErrorBadRequest, "%v", err)
	}
	return c.Check(r.Context(), in)
}

func listJobs(r *http.Request, c *client.Client) (reply wire.JobsReply, err error) {
	q := queryOf(r)
	session := q.text("session")
	if err = q.done(); err == nil {
		reply.Jobs, err = c.Jobs(r.Context(), session)
	}
	return reply, err
}

func getJob(r *http.Request, c *client.Client) (wire.Result, error) {
	q := queryOf(r)
	patience := q.seconds("wait")
	if err := q.done(); err != nil {
		return wire.Result{}, err
	}
	return await(r.Context(), c, r.PathValue("id"), duration(patience), nil)
}

func streamJob(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	q := queryOf(r)
	seq := q.count("seq")
	if last := r.Header.Get("Last-Event-ID"); last != "" {
		seen, err := strconv.ParseUint(last, 10, 63)
		q.expect("Last-Event-ID", "a whole number", err == nil)
		seq = seen + 1
	}
	if err := q.done(); err != nil {
		return err
	}
	job, past, err := resume(r.Context(), c, r.PathValue("id"), seq)
	if err != nil {
		return err
	}
	if past { // only this status keeps an EventSource from coming back
		job.Close()
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	return sendFrames(r.Context(), w, job)
}

func sendFrames(ctx context.Context, w http.ResponseWriter, job *client.Job) error {
	events := StartEvents(w)
	defer events.Close()
	who := callerOf(ctx)
	for frame, err := range job.Frames(ctx) {
		if err == nil && !who.valid() {
			err = errUnauthorized
		}
		if err != nil {
			return events.Send("error", "", wire.ErrorReply{Error: Failure(err)})
		}
		if err := events.Send(string(frame.Type), strconv.FormatUint(max(frame.Seq, frame.Through), 10), payload(frame)); err != nil {
			return err
		}
	}
	return nil
}

func diffJob(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	w.Header().Set("Content-Type", "text/x-diff")
	return c.Diff(r.Context(), r.PathValue("id"), w)
}

func undoJob(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	var request wire.UndoRequest
	if err := cmp.Or(readAbout(r, "id", &request, &request.ID), queryOf(r).done()); err != nil {
		return err
	}
	return runIntent(w, r, c, wire.Intent{ID: request.UndoID, Action: wire.ActionUndo, Job: request.ID, Since: request.Since})
}

// readAbout is [ReadJSON] for a request whose subject, a field of it, is named by the path.
func readAbout(r *http.Request, name string, request any, subject *string) error {
	if err := ReadJSON(r, request); err != nil {
		return err
	}
	if *subject != "" && *subject != r.PathValue(name) {
		return rpc.Errorf(wire.ErrorBadRequest, "the body's %q differs from the path's; leave it out", name)
	}
	*subject = r.PathValue(name)
	return nil
}

func cancelJob(r *http.Request, c *client.Client) (wire.Result, error) {
	return c.Cancel(r.Context(), r.PathValue("id"))
}

func readOutput(r *http.Request, c *client.Client) (wire.OutputReply, error) {
	q := queryOf(r)
	request := wire.OutputRequest{ID: r.PathValue("id"), Seq: q.count("seq"), Wait: q.seconds("wait")}
	if err := q.done(); err != nil {
		return wire.OutputReply{}, err
	}
	return c.Output(r.Context(), request)
}

func waitFor(r *http.Request, c *client.Client) (wire.WaitReply, error) {
	var request wire.WaitRequest
	if err := readAbout(r, "id", &request, &request.ID); err != nil {
		return wire.WaitReply{}, err
	}
	return c.WaitFor(r.Context(), request)
}

func writeInput(r *http.Request, c *client.Client) (wire.Result, error) {
	var request wire.InputRequest
	if err := readAbout(r, "id", &request, &request.ID); err != nil {
		return wire.Result{}, err
	}
	return c.Input(r.Context(), request)
}

func signalJob(r *http.Request, c *client.Client) (wire.Result, error) {
	var request wire.SignalRequest
	if err := readAbout(r, "id", &request, &request.ID); err != nil {
		return wire.Result{}, err
	}
	return c.Signal(r.Context(), request.ID, request.Signal)
}

func listTools(r *http.Request, c *client.Client) (reply wire.ToolsReply, err error) {
	reply.Tools, err = c.Tools(r.Context())
	return reply, err
}

func callTool(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	q := queryOf(r)
	in := wire.Intent{
		Action: wire.ActionCallTool, Tool: r.PathValue("name"), Arguments: jsontext.Value("{}"),
		Session: q.text("session"), Workspace: q.text("workspace"), Apply: wire.Apply(q.text("apply")),
	}
	if err := cmp.Or(q.done(), ReadJSON(r, &in.Arguments)); err != nil {
		return err
	}
	return runIntent(w, r, c, in)
}

func openSession(r *http.Request, c *client.Client) (wire.Session, error) {
	var request wire.OpenRequest
	if err := ReadJSON(r, &request); err != nil {
		return wire.Session{}, err
	}
	return c.OpenSession(r.Context(), request)
}

func listSessions(r *http.Request, c *client.Client) (wire.SessionsReply, error) {
	q := queryOf(r)
	request := wire.SessionsRequest{Archived: q.flag("archived"), From: q.count("from")}
	if err := q.done(); err != nil {
		return wire.SessionsReply{}, err
	}
	return c.SessionsPage(r.Context(), request)
}

func getSession(r *http.Request, c *client.Client) (wire.Session, error) {
	return c.Session(r.Context(), r.PathValue("session"))
}

func setNotes(r *http.Request, c *client.Client) (wire.Session, error) {
	var request wire.NotesRequest
	if err := readAbout(r, "session", &request, &request.Session); err != nil {
		return wire.Session{}, err
	}
	return c.SetNotes(r.Context(), request)
}

func closeSession(r *http.Request, c *client.Client) (wire.Session, error) {
	return c.CloseSession(r.Context(), r.PathValue("session"))
}
