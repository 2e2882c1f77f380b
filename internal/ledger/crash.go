package ledger

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/wire"
)

// maxAttempts bounds how often a job that a crash cut off is started.
const maxAttempts = 3

// CutOff returns the step that follows a started or streaming one whose worker is gone. The job is
// tried again if nobody can tell that it ran, and otherwise ends.
func (e Event) CutOff() Event {
	// What it did to its session's /tmp, $HOME and servers has not been dropped.
	unseen := e.Kind == Started && e.Sealed() && e.Home == ""
	onlyCommitLeft := e.Outcome != nil
	if e.Attempt < maxAttempts && (unseen || onlyCommitLeft) {
		return e.Enter(Queued, wire.StatusQueued, fmt.Sprintf("worker %s stopped; trying again", e.Worker))
	}
	return e.Enter(Ended, wire.StatusInterrupted, fmt.Sprintf(
		"worker %s stopped while the job ran (attempt %d); nothing was applied, so send it again under a new id", e.Worker, e.Attempt))
}

// Conclude returns the end that a committing step has promised, with a remark if there is one.
func (e Event) Conclude(remark string) Event {
	outcome := *e.Outcome
	outcome.Applied, e.Outcome = outcome.Changed(), &outcome
	return e.Enter(Ended, outcome.Status, strings.Trim(outcome.Message+"; "+remark, "; "))
}
