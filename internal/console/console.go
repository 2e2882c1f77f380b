// Package console is the operators' web console. It keeps no state and has no power of its own:
// each page and action is a request to the operators' API, in the name of whoever is logged in.
package console

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/console/login"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const (
	maxFormBytes = 16 << 10
	// liveHeader marks a request that only refreshes an open page, which needs no patch.
	liveHeader = "Sluice-Live"

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// Options is what a console is made from.
type Options struct {
	// Conn may send requests in any operator's name.
	Conn   *nats.Conn
	Logins login.Store
	// Installation is the tag in redaction markers.
	Installation string
	// URL is where browsers find the console.
	URL string
	Log *slog.Logger
}

type console struct {
	Options
	pages *pages
}

// New returns the handler for every path.
func New(o Options) http.Handler {
	c := &console{Options: o, pages: newPages(o.Installation)}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /assets/{name}", serveAsset)
	routes.HandleFunc("GET /login", func(w http.ResponseWriter, _ *http.Request) { c.showLogin(w, http.StatusOK, "/", "") })
	routes.HandleFunc("POST /login", c.logIn)
	for pattern, handle := range map[string]func(*visit) error{
		"GET /{$}":                     home,
		"GET /approvals":               inbox,
		"GET /approvals/{agent}/{id}":  inbox,
		"POST /approvals/{agent}/{id}": decide,
		"GET /jobs":                    listJobs,
		"GET /jobs/{agent}/{id}":       showJob,
		"GET /jobs/{agent}/{id}/tail":  tailJob,
		"GET /jobs/{agent}/{id}/patch": downloadPatch,

		"POST /jobs/{agent}/{id}/undo":   undoJob,
		"POST /jobs/{agent}/{id}/cancel": cancelJob,

		"GET /fleet":         showFleet,
		"POST /fleet/pause":  pause,
		"POST /fleet/resume": resume,
		"POST /fleet/forget": forgetGrant,
		"GET /charts":        showCharts,
		"POST /logout":       logOut,
		"/":                  func(*visit) error { return rpc.Errorf(wire.ErrorNotFound, "there is no such page") },
	} {
		routes.Handle(pattern, c.loggedIn(handle))
	}
	sameOrigin := http.NewCrossOriginProtection()
	_ = sameOrigin.AddTrustedOrigin(o.URL) // empty when HTTP is off
	guarded := http.MaxBytesHandler(sameOrigin.Handler(routes), maxFormBytes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		guarded.ServeHTTP(w, r)
	})
}

// visit is one request of a logged-in operator.
type visit struct {
	*console
	w   http.ResponseWriter
	r   *http.Request
	api ops.Client
}

func (v *visit) call[Request, Reply any](verb ops.Verb[Request, Reply], request Request) (Reply, error) {
	return v.api.Call(v.r.Context(), verb, request)
}

func (v *visit) live() bool { return v.r.Header.Get(liveHeader) != "" }

// job returns the job that the path names. Its names are safe in a subject.
func (v *visit) job() (ops.Job, error) {
	job := ops.Job{Agent: v.r.PathValue("agent"), ID: v.r.PathValue("id")}
	return job, errors.Join(wire.CheckName("agent name", job.Agent), wire.CheckName("id", job.ID))
}

// goTo redirects, to a page that shows one of the notices unless done is empty.
func (v *visit) goTo(path, done string) error {
	if _, known := notices[done]; known {
		path += "?done=" + done
	}
	http.Redirect(v.w, v.r, path, http.StatusSeeOther)
	return nil
}

// notices are all that a link can make a page say.
var notices = map[string]string{
	"approve": "Approved.",
	"reject":  "Rejected. Nothing was applied.",
	"undo":    "The undo is this job.",
	"cancel":  "Cancelled. Nothing was applied.",
	"late":    "Too late to cancel: the job had ended or begun to commit.",
	"pause":   "Paused. Running jobs go on; others stay queued.",
	"resume":  "Resumed.",
	"forget":  "The remembered approval is revoked.",
}

func home(v *visit) error {
	open, err := v.call(ops.Open, ops.None{})
	if err != nil {
		return err
	}
	if waiting, _ := ops.Tally(open, wire.StatusAwaitingApproval); waiting > 0 {
		return v.goTo("/approvals", "")
	}
	return v.goTo("/jobs", "")
}

// fail shows why a request was not served.
func (v *visit) fail(err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	status, title := http.StatusServiceUnavailable, "Sluice did not answer"
	switch {
	case rpc.HasCode(err, wire.ErrorNotFound):
		status, title = http.StatusNotFound, "Not found"
	case rpc.HasCode(err, wire.ErrorBadRequest):
		status, title = http.StatusBadRequest, "That cannot be done"
	}
	v.write(v.w, status, page{Template: "error", Title: title, Operator: v.api.Operator, Body: err.Error()})
}
