package console

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/approval"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// inboxRows bounds the list beside the open request.
const inboxRows = 100

type inboxPage struct {
	Waiting []ops.Approval
	More    int
	// Chosen is the job in the path. Request is nil if that does not wait.
	Chosen  ops.Job
	Request *approval.Request
	Patch   *patch
}

// inbox shows one request at an address of its own, so that a refresh never puts another in its place.
func inbox(v *visit) error {
	waiting, err := v.call(ops.Approvals, ops.Name{})
	if err != nil {
		return err
	}
	body := &inboxPage{Waiting: waiting[:min(len(waiting), inboxRows)], More: max(0, len(waiting)-inboxRows)}
	p := page{Template: "approvals", Title: "Approvals", Section: "approvals", Body: body}
	if v.r.PathValue("id") == "" {
		if len(waiting) > 0 {
			return v.goTo("/approvals/"+waiting[0].Agent+"/"+waiting[0].ID, v.r.Form.Get("done"))
		}
		return v.show(p)
	}
	if body.Chosen, err = v.job(); err != nil {
		return err
	}
	at := slices.IndexFunc(waiting, func(a ops.Approval) bool { return a.Job == body.Chosen })
	if at < 0 {
		return v.show(p)
	}
	p.Phase, body.Request = fmt.Sprint("request ", waiting[at].Request), &approval.Request{Approval: waiting[at]}
	if !v.live() {
		if *body.Request, err = approval.Load(v.r.Context(), v.api, waiting[at], patchBytes); err != nil {
			return err
		}
	}
	body.Patch = layOut(body.Chosen, body.Request.Patch)
	return v.show(p)
}

// decide rules on the request that the page showed, and on no later one of the same job.
func decide(v *visit) error {
	job, err := v.job()
	if err != nil {
		return err
	}
	form := v.r.PostForm
	verb := ops.Verb[ops.Ruling, wire.Result](form.Get("verb"))
	ruling := ops.Ruling{Job: job, Note: form.Get("note")}
	if ruling.Request, _ = strconv.ParseUint(form.Get("request"), 10, 64); ruling.Request == 0 || verb != ops.Approve && verb != ops.Reject {
		return rpc.Errorf(wire.ErrorBadRequest, "the form must name the request that you saw, and either approve or reject it")
	}
	if text := form.Get("remember"); text != "" && verb == ops.Approve {
		period, err := time.ParseDuration(text)
		if err != nil {
			return rpc.Errorf(wire.ErrorBadRequest, "%.40q is not a time to remember an approval for", text)
		}
		ruling.RememberSeconds = period.Seconds()
	}
	if _, err := v.call(verb, ruling); err != nil {
		return err
	}
	return v.goTo("/approvals", string(verb))
}
