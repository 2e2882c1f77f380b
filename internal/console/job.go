package console

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/approval"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

type jobPage struct {
	ledger.Event
	Asked approval.Asked
	// Start is the session's shell as the job found it.
	Start    *ledger.Shell
	Timeline []step
	// Unlisted counts the changes that the outcome's list leaves out.
	Unlisted int
	Patch    *patch
}

func newJobPage(history []ledger.Event) jobPage {
	return jobPage{Event: history[len(history)-1], Asked: approval.Read(history[0]), Start: ledger.Deciding(history).Shell, Timeline: timeline(history)}
}

// step is one entry of a timeline.
type step struct {
	Title, Detail, Tone string
	// Job is another of the agent's, which the step waits for.
	Job  string
	Time time.Time
	// After is the time since the step before.
	After time.Duration
}

func timeline(history []ledger.Event) []step {
	steps := []step{{Title: "submitted", Detail: "by agent " + history[0].Agent, Tone: "quiet", Time: history[0].Submitted}}
	detached := false
	for _, e := range history {
		s := step{Title: string(e.Status), Detail: e.Message, Tone: tone(e.Status), Time: e.Time, After: e.Time.Sub(steps[len(steps)-1].Time)}
		switch e.Kind {
		case "": // not yet judged
			continue
		case ledger.Waiting:
			s.Title, s.Detail, s.Job = "waiting in its session", "", e.Behind
		case ledger.Started:
			s.Detail = "on worker " + e.Worker
			if e.Attempt > 1 {
				s.Detail += fmt.Sprintf(", attempt %d", e.Attempt)
			}
		case ledger.Announced:
			s.Title, s.Detail = "webhook told", ""
		case ledger.Streaming:
			if s.Title, s.Detail = "sending output", ""; len(e.Dialled)+len(e.Binaries) > 0 {
				s.Title = "reaching outside"
			}
			if e.Control != "" {
				s.Title, s.Detail = "controlled", e.Control
			} else if e.Detached && !detached {
				s.Title, detached = "in the background", true
			} else if e.Detached && s.Title == "sending output" || s.Title == steps[len(steps)-1].Title {
				continue
			}
		case ledger.Committing:
			s.Title, s.Detail = "applying changes", ""
		}
		steps = append(steps, s)
	}
	return steps
}

func showJob(v *visit) error {
	job, err := v.job()
	if err != nil {
		return err
	}
	history, err := v.call(ops.History, job)
	if err != nil {
		return err
	}
	body := newJobPage(history)
	if o := body.Outcome; o != nil && o.Changed() && !v.live() {
		body.Unlisted = o.Totals.Added + o.Totals.Modified + o.Totals.Deleted - len(o.Changes)
		body.Patch = layOut(job, approval.LoadPatch(v.r.Context(), v.api, job, patchBytes))
	}
	return v.show(page{Template: "job", Title: "Job " + job.ID, Section: "jobs", Phase: string(body.Status), Body: body})
}

// tail is what a running job has printed from some frame on.
type tail struct {
	Text string `json:"text"`
	Next uint64 `json:"next"`
	More bool   `json:"more"`
}

func tailJob(v *visit) error {
	job, err := v.job()
	if err != nil {
		return err
	}
	from, err := strconv.ParseUint(cmp.Or(v.r.Form.Get("from"), "1"), 10, 64)
	if err != nil {
		return rpc.Errorf(wire.ErrorBadRequest, "from must be the number of a frame")
	}
	stored, err := rpc.Call[wire.FramesReply](v.r.Context(), v.Conn, wire.APISubject(job.Agent, wire.VerbFrames), wire.FramesRequest{ID: job.ID, Seq: from})
	if err != nil {
		return err
	}
	var text []byte
	for _, data := range stored.Frames {
		frame, err := wire.DecodeFrame(data)
		if err != nil {
			return err
		}
		if text = append(text, frame.Data()...); frame.Type == wire.FrameGap {
			text = append(text, "\n[output left out]\n"...)
		}
		from = max(frame.Seq, frame.Through) + 1
	}
	v.w.Header().Set("Content-Type", "application/json")
	return json.MarshalWrite(v.w, tail{textsafe.Block(string(text)), from, stored.More})
}

// download sends its headers with the first bytes, so that an earlier failure can still be a page.
type download struct {
	http.ResponseWriter
	name  string
	begun bool
}

func (d *download) Write(data []byte) (int, error) {
	if !d.begun {
		d.begun = true
		d.Header().Set("Content-Type", "application/octet-stream")
		d.Header().Set("Content-Disposition", "attachment; filename="+d.name)
	}
	return d.ResponseWriter.Write(data)
}

func downloadPatch(v *visit) error {
	job, err := v.job()
	if err != nil {
		return err
	}
	c, err := client.New(v.Conn, job.Agent)
	if err != nil {
		return err
	}
	file := &download{ResponseWriter: v.w, name: job.ID + ".patch"}
	if err = c.Diff(v.r.Context(), job.ID, file); err != nil && file.begun {
		panic(http.ErrAbortHandler) // half a patch must not pass for all of it
	}
	return err
}

func undoJob(v *visit) error {
	job, err := v.job()
	if err != nil {
		return err
	}
	undo, err := v.call(ops.TakeBack, ops.Undoing{Job: job})
	if err != nil {
		return err
	}
	return v.goTo("/jobs/"+job.Agent+"/"+undo.ID, "undo")
}

func cancelJob(v *visit) error {
	job, err := v.job()
	if err != nil {
		return err
	}
	result, err := v.call(ops.Cancel, job)
	if err != nil {
		return err
	}
	done := "cancel"
	if result.Status != wire.StatusCancelled {
		done = "late"
	}
	return v.goTo("/jobs/"+job.Agent+"/"+job.ID, done)
}
