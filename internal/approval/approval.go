// Package approval gathers what an operator should see of a waiting job, for a terminal or a page.
package approval

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/wire"
)

// RedactedWarning goes with an intent that is [Asked.Redacted].
const RedactedWarning = "Parts of this intent looked like secrets and are hidden. The job runs with the real text, which could hold more than a secret."

// ObjectWarning goes with an intent that has an [Asked.StdinObject].
const ObjectWarning = "The command's standard input is an uploaded file, which is not shown."

// Asked is what an intent asks for, redacted.
type Asked struct {
	Command, Reason, WorkingDir, Stdin, Session string
	Env                                         map[string]string
	StdinObject                                 wire.ObjectRef
	Redacted                                    bool
}

// Read takes the intent from a job's first event. If that does not parse, Command is all of its text.
func Read(first ledger.Event) Asked {
	in, err := intent.Parse([]byte(first.Intent))
	if err != nil {
		return Asked{Command: first.Intent, Redacted: first.Sensitive}
	}
	if in = tool.Effective(in); in.Tool != "" {
		in.Stdin = "" // it only repeats the arguments
	}
	return Asked{
		Command: intent.Describe(in), Reason: in.Reason, WorkingDir: in.WorkingDir, Env: in.Env,
		Session: in.Session, Stdin: in.Stdin + string(in.StdinBase64), StdinObject: in.StdinObject, Redacted: first.Sensitive,
	}
}

// Request is everything that an approver should see. Its Command is whole.
type Request struct {
	ops.Approval
	Status     wire.Status       `json:"status"`
	Tier       wire.Tier         `json:"tier"`
	WorkingDir string            `json:"working_dir,omitzero"`
	Env        map[string]string `json:"env,omitempty"`
	Stdin      string            `json:"stdin,omitzero"`
	// StdinObject is input that was uploaded apart from the intent, and is not shown.
	StdinObject wire.ObjectRef `json:"stdin_object,omitzero"`
	Redacted    bool           `json:"redacted,omitzero"`
	Patch
}

// Patch is a job's redacted changes.
type Patch struct {
	Diff string `json:"diff,omitzero"`
	// Cut is set if Diff is only the start.
	Cut bool `json:"diff_cut,omitzero"`
	// Failure says why there is no Diff, or not all of it.
	Failure string `json:"diff_failure,omitzero"`
}

// Load fills in a listed approval, with at most patchBytes of its patch; 0 is no limit.
func Load(ctx context.Context, api ops.Client, listed ops.Approval, patchBytes int) (Request, error) {
	history, err := api.Call(ctx, ops.History, listed.Job)
	if err != nil {
		return Request{}, err
	}
	asked := Read(history[0])
	listed.Command = asked.Command
	r := Request{
		Approval: listed, Status: wire.StatusAwaitingApproval, Tier: ledger.Deciding(history).Tier,
		WorkingDir: asked.WorkingDir, Env: asked.Env, Stdin: asked.Stdin, StdinObject: asked.StdinObject, Redacted: asked.Redacted,
	}
	if listed.Changes != nil {
		r.Patch = LoadPatch(ctx, api, listed.Job, patchBytes)
	}
	return r, nil
}

// LoadPatch fetches at most limit bytes of a job's patch; 0 is no limit.
func LoadPatch(ctx context.Context, api ops.Client, job ops.Job, limit int) Patch {
	text := boundedText{limit: limit}
	c, err := client.New(api.Conn, job.Agent)
	if err == nil {
		err = c.Diff(ctx, job.ID, &text)
	}
	switch {
	case errors.Is(err, errFull):
		return Patch{Diff: textsafe.Shorten(text.String(), limit), Cut: true}
	case err != nil:
		return Patch{Diff: text.String(), Failure: fmt.Sprintf("the patch cannot be shown: %v", err)}
	}
	return Patch{Diff: text.String()}
}

var errFull = errors.New("enough has been read")

type boundedText struct {
	strings.Builder
	limit int
}

func (b *boundedText) Write(data []byte) (int, error) {
	n, _ := b.Builder.Write(data)
	if b.limit > 0 && b.Len() > b.limit {
		return n, errFull
	}
	return n, nil
}
