//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/wire"
)

const (
	// A result lists this many changes, and a message this many paths.
	maxListedChanges = 200
	maxNamedPaths    = 20
	maxPathBytes     = 1024
	applyRetry       = time.Second
)

// settle decides what becomes of a command's changes, and ends or holds the job.
func (j *job) settle(txn *workspace.Txn, profile config.Profile) {
	if txn.Empty() {
		j.finish()
		return
	}
	j.list(txn)
	// A single file is cut off at exactly the limit.
	if profile.Writes > 0 && txn.Size() >= int64(profile.Writes) {
		j.cancel(tooManyWrites(profile))
	}
	if j.ctx.Err() != nil { // its cause becomes the message
		j.keep(txn)
		j.finish()
		return
	}
	if reason := j.withheld(); reason != "" {
		j.withhold(txn, reason)
		return
	}
	rules, err := j.worker.registry.Policy()
	if err := errors.Join(err, j.markPlantedHosts(txn)); err != nil {
		j.keep(txn)
		j.fail(err)
		return
	}
	judgement := rules.JudgeEffects(policy.Request{
		Agent: j.Event.Agent, Role: j.Event.Role, Intent: j.Intent, Target: j.worker.name, Time: time.Now(),
		Workspace: j.Event.Workspace, WorkspacePath: j.folder.Dir(),
	}, policy.Effects{Changes: txn.Changes(), Totals: txn.Totals(), Before: txn.Before, After: txn.After})
	j.report.note(func(job *ledger.Job) {
		job.Rules = slices.Concat(job.Rules, judgement.Rules)
		if judgement.Decision != wire.Allow {
			job.Decision, job.Policy, job.Scopes = judgement.Decision, rules.Version(), nil
		}
	})
	switch judgement.Decision {
	case wire.Allow:
		j.commit(txn)
	case wire.Approve:
		j.hold(txn, judgement.Message)
	default:
		j.outcome.Status = wire.StatusDenied
		j.say("the command ran, but its changes were not applied: %s", judgement.Message)
		j.keep(txn)
		j.finish()
	}
}

func tooManyWrites(profile config.Profile) *stopped {
	return &stopped{wire.StatusLimitExceeded, exceeded(sandbox.LimitWrites, profile) + "; nothing was applied"}
}

// withheld says why the job's changes are not to be applied, or returns "".
func (j *job) withheld() string {
	failed := j.outcome.Status != wire.StatusCompleted || j.outcome.ExitCode != nil && *j.outcome.ExitCode != 0
	switch {
	case j.Event.Workspace == "":
		return `the job ran in a scratch folder; name a "workspace" to keep files`
	case j.Event.Discard:
		return fmt.Sprintf("role %s changes nothing", j.Event.Role)
	case j.Intent.Apply == wire.ApplyNever:
		return "this was a dry run"
	case j.Intent.Apply == wire.ApplyOnSuccess && failed:
		return "the command did not succeed"
	}
	return ""
}

func (j *job) withhold(txn *workspace.Txn, reason string) {
	if j.outcome.Changed() {
		j.say("the changes were not applied: %s", reason)
	}
	j.keep(txn)
	j.finish()
}

func (j *job) list(txn *workspace.Txn) {
	j.outcome.Totals = txn.Totals()
	for change := range txn.Changes() {
		if len(j.outcome.Changes) == maxListedChanges {
			break
		}
		j.outcome.Changes = append(j.outcome.Changes, j.shown(change))
	}
	for _, change := range ledger.Condense(txn.Changes(), maxListedChanges) {
		j.outcome.Unlisted = append(j.outcome.Unlisted, j.shown(change))
	}
}

func (j *job) shown(change wire.Change) wire.Change {
	change.Path, _ = j.worker.redactor.String(change.Path)
	change.Path = textsafe.Shorten(change.Path, maxPathBytes)
	return change
}

func listPaths(paths []string) string {
	if more := len(paths) - maxNamedPaths; more > 0 {
		paths = append(paths[:maxNamedPaths:maxNamedPaths], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(paths, ", ")
}

// keep sets unapplied changes aside for `diff`.
func (j *job) keep(txn *workspace.Txn) {
	if j.Event.Workspace == "" {
		return
	}
	if err := txn.Keep(); err != nil {
		j.Event.Log(j.worker.Log, slog.LevelWarn, "cannot keep a job's unapplied changes", "error", errorKind(err))
	}
}

// errorKind is err without the file names that it may carry, which a command chose.
func errorKind(err error) error {
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		err = inner
	}
	return err
}

func (j *job) hold(txn *workspace.Txn, message string) {
	if err := txn.Hold(); err != nil {
		j.fail(err)
		return
	}
	message = "the command ran, and its changes await approval: " + message
	if j.report.enter(ledger.Held, wire.StatusAwaitingApproval, message, func(e *ledger.Event) { e.Outcome = &j.outcome }) == nil {
		j.worker.receipts.review(j.Receipt)
	}
}

// commitApproved applies exactly the change set that was held.
func (j *job) commitApproved() {
	txn, err := j.folder.Held(j.name())
	if err != nil {
		j.fail(err)
		return
	}
	j.commit(txn)
}

func (j *job) undo() {
	began := time.Now()
	txn, err := j.folder.StageUndo(j.name(), workspace.Job{Agent: j.Event.Agent, ID: j.Event.Undoes}, j.Intent.Since)
	if err != nil {
		j.fail(fmt.Errorf("job %s cannot be undone: %w", j.Event.Undoes, err))
		return
	}
	j.outcome = ledger.Outcome{Status: wire.StatusCompleted, ExitCode: new(0), DurationMS: time.Since(began).Milliseconds()}
	if txn.Empty() {
		j.say("the workspace is already as it was before job %s", j.Event.Undoes)
		j.finish()
		return
	}
	j.list(txn)
	if reason := j.withheld(); reason != "" {
		j.withhold(txn, reason)
		return
	}
	j.commit(txn)
}

// commit makes the changes durable, wins the right to apply them, applies them and ends the job.
func (j *job) commit(txn *workspace.Txn) {
	if err := errors.Join(context.Cause(j.ctx), txn.Prepare()); err != nil {
		j.keep(txn)
		j.fail(err)
		return
	}
	promised := j.outcome
	if err := j.report.commit(&promised); err != nil {
		if errors.Is(err, ledger.ErrLost) { // otherwise it may have been stored, and the next start finds out
			j.keep(txn)
		}
		return
	}
	// The turn is held meanwhile, since the workspace may be half changed.
	for err := txn.Apply(); err != nil; err = txn.Apply() {
		j.Event.Log(j.worker.Log, slog.LevelError, "cannot finish a commit; trying again", "error", errorKind(err))
		select {
		case <-time.After(applyRetry):
		case <-j.worker.ctx.Done():
			return
		}
	}
	j.committed, j.outcome.Applied = true, j.outcome.Changed()
	if skipped := txn.Skipped(); len(skipped) > 0 {
		j.say("someone else saved these during the commit, and their version stands: %s", listPaths(skipped))
	}
	// A dispatcher may have ended the job as promised while this worker was silent.
	if j.finish() || j.report.lost() {
		txn.Finish()
	}
}

// recoverCommits finishes or drops each commit that a crash cut short, as the ledger says.
func (w *Worker) recoverCommits(ctx context.Context, ws *workspace.Workspace) error {
	for _, txn := range ws.Pending() {
		event, err := w.fence(ctx, txn.Job())
		switch {
		case errors.Is(err, ledger.ErrUnknown):
			return fmt.Errorf("%s has an unfinished commit of job %s, which this ledger does not know; connect the worker to the NATS that it used before",
				ws.Dir(), txn.Job().ID)
		case err != nil:
			return err
		case event.Committed:
			if err := w.rollForward(ctx, txn, event); err != nil {
				return fmt.Errorf("finish the commit of job %s: %w", event.ID, err)
			}
		case event.Outcome != nil && !event.Status.Final(): // approved changes, which will be offered again
			err = txn.Hold()
		default:
			err = txn.Keep()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fence returns a job's state once no write by an earlier process of this worker can change it.
// That process's committing event may still be on its way, and must not find the changes dropped.
func (w *Worker) fence(ctx context.Context, job workspace.Job) (ledger.Event, error) {
	for {
		event, err := w.ledger.Last(ctx, job.Agent, job.ID)
		if err != nil || event.Status != wire.StatusRunning || event.Committed || event.Instance == w.instance {
			return event, err
		}
		if err = w.frames.CatchUp(ctx, &event); err == nil {
			event = event.CutOff()
			err = w.record(ctx, &event)
		}
		if !errors.Is(err, ledger.ErrLost) {
			return event, err
		}
	}
}

func (w *Worker) rollForward(ctx context.Context, txn *workspace.Txn, event ledger.Event) error {
	if err := txn.Apply(); err != nil {
		return err
	}
	if event.Kind == ledger.Committing {
		event = event.Conclude("")
		if err := w.record(ctx, &event); err != nil && !errors.Is(err, ledger.ErrLost) { // the winner can only have said the same
			return err
		}
		event.Log(w.Log, slog.LevelInfo, "finished a commit that a crash cut short")
	}
	txn.Finish()
	return nil
}

// record stores a new status for a job that an earlier process left, and tells its agent.
func (w *Worker) record(ctx context.Context, event *ledger.Event) error {
	if err := w.ledger.Append(ctx, event); err != nil {
		return err
	}
	w.frames.Tell(*event)
	w.observe(event)
	return nil
}

// releaseHeld lets the changes of rejected, expired and cancelled jobs age out like any others.
func (w *Worker) releaseHeld(folder *folder) {
	ctx, cancel := context.WithTimeout(w.ctx, tidyInterval)
	defer cancel()
	for _, held := range folder.HeldJobs() {
		if event, err := w.ledger.Last(ctx, held.Agent, held.ID); err == nil && event.Status.Final() && !event.Committed {
			if txn, err := folder.Held(held); err == nil {
				_ = txn.Keep() // or at the next tidying
			}
		}
	}
}
