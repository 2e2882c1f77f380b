//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/egress"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/wire"
)

const (
	// seatRetry is how soon an agent at its concurrency limit is tried again.
	seatRetry = 100 * time.Millisecond
	// seatGrace is how long a seat is kept for a job that has yet to be claimed.
	seatGrace = 5 * time.Second
	// freshFor is far below the review interval, so a job this young has had no second offer.
	freshFor = 100 * time.Millisecond
	// cleanUpDelay lets a result reach its client before the teardown competes for the processors.
	cleanUpDelay = 500 * time.Microsecond
)

// job is a claimed ticket.
type job struct {
	*ticket
	worker  *Worker
	report  *report
	outcome ledger.Outcome
	folder  *folder
	// home is nil for a job without a session's shell.
	home *home
	// network is nil for a job without it. mergeCache is set if the job has a cache of its own.
	network    *egress.Session
	mergeCache func()
	// committed is set once its changes are in, after which nothing can cancel it.
	committed bool
	// afterwards is slow clean-up, done in order once the result is out and the slot is free.
	afterwards []func()
}

func (w *Worker) concurrencyLimit(t *ticket) int {
	rules, err := w.registry.Policy()
	if err != nil || t.Event.Operator != "" {
		return 0 // without a policy, a job fails when its changes are judged
	}
	return rules.Limits(t.Event.Agent, t.Event.Role).Concurrency
}

func (w *Worker) mayStart(t *ticket, running int) bool {
	if _, paused := w.registry.Paused(t.Event.Agent, t.Event.Workspace); paused && t.Event.Operator == "" || w.waitsForBackend(t) {
		return false
	}
	limit := w.concurrencyLimit(t)
	return limit == 0 || running < limit
}

// seated applies an agent's concurrency limit across the fleet.
func (w *Worker) seated(t *ticket) bool {
	limit := w.concurrencyLimit(t)
	if limit == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(w.ctx, seatGrace)
	defer cancel()
	seated, _ := w.registry.TakeSeat(ctx, t.Event.Agent, t.Event.ID, limit, func(id string, taken time.Time) bool {
		other, err := w.ledger.Last(ctx, t.Event.Agent, id)
		return err == nil && (other.Status != wire.StatusRunning || other.Detached) && (other.Status != wire.StatusQueued || time.Since(taken) > seatGrace)
	})
	return seated
}

func (w *Worker) serve(t *ticket) {
	if !w.seated(t) {
		w.queue.postpone(t, seatRetry)
		return
	}
	j := &job{ticket: t, worker: w, report: &report{worker: w, event: t.Event, onLost: func() { t.cancel(ledger.ErrLost) }}}
	if claimed := j.report.claim(); t.mayRunAhead() || <-claimed == nil {
		j.work()
	}
	w.queue.leave(t)
	time.Sleep(cleanUpDelay)
	for _, cleanUp := range j.afterwards {
		cleanUp()
	}
}

// mayRunAhead reports whether the command may start while its claim is still being written. Its
// decision has only just been stored, and nothing can leave its sandbox until the claim is won.
// A session's files and servers outlast the sandbox, so there it must be one that only reads.
func (t *ticket) mayRunAhead() bool {
	sealed := t.Event.Sealed() && (t.Event.Home == "" || t.Event.OnlyReads)
	return t.First && sealed && t.Intent.Action == wire.ActionExecute && !t.Intent.StoreStdout &&
		time.Since(t.Event.Time).Abs() < freshFor
}

func (j *job) work() {
	if j.Event.Outcome != nil {
		j.outcome = *j.Event.Outcome
	}
	if j.Event.Answered {
		j.answer()
		return
	}
	var err error
	if j.folder, err = j.worker.folders.use(j.worker.ctx, j.Event.Workspace); err != nil {
		j.fail(err)
		return
	}
	defer j.folder.release()
	switch {
	case j.Event.Outcome != nil:
		j.commitApproved()
	case j.Intent.Action == wire.ActionUndo:
		j.undo()
	default:
		j.execute()
	}
}

func (j *job) execute() {
	w := j.worker
	profile, known := w.Config.Profile(j.Event.Profile)
	if !known {
		j.fail(fmt.Errorf("worker %s has no profile %s", w.name, j.Event.Profile))
		return
	}
	key := w.poolKey(j.folder, j.Event.Agent, profile.Name, j.Event.Tier)
	if j.Event.Home != "" {
		home, release, err := w.homes.use(j.Event.Home)
		if err != nil {
			j.fail(err)
			return
		}
		defer release()
		j.home, key.home = home, home.dir
	}
	box, err := j.takeBox(key, profile)
	if err != nil {
		j.fail(err)
		return
	}
	if err := j.run(box, profile); err != nil {
		j.fail(err)
		return
	}
	if box.layer == nil || !j.report.claimed() || j.ctx.Err() != nil {
		j.finish()
		return
	}
	txn, err := j.folder.Stage(box.layer, j.name())
	if err != nil {
		j.fail(err)
		return
	}
	j.settle(txn, profile)
}

func (j *job) name() workspace.Job { return workspace.Job{Agent: j.Event.Agent, ID: j.Event.ID} }

// run fills in the outcome. An error means that the command could not be run.
func (j *job) run(box *box, profile config.Profile) error {
	w := j.worker
	stdin, err := j.stdin()
	if err != nil {
		return err
	}
	if err := j.folder.CheckMounts(); err != nil {
		return err
	}
	if box.layer != nil {
		if err := box.layer.Begin(); err != nil {
			return err
		}
	}
	defer w.caches.use(box.cache, profile.Cache)()
	defer j.watchWrites(j.ctx, box, profile)()

	limits := output.Limits{Live: int64(w.Config.Output.LiveLimit), Result: int(w.Config.Output.ResultLimit)}
	if j.Event.Background {
		limits.Renewal = liveRenewal
	}
	capture := output.NewCapture(w.redactor, limits, j.report.emit)
	command := sandbox.Command{
		Script: j.Intent.Command, Dir: path.Clean(j.Intent.WorkingDir), Env: map[string]string{},
		Stdin: stdin, Stdout: capture.Stdout(), Stderr: capture.Stderr(),
		Timeout: time.Duration(j.Event.Timeout * float64(time.Second)),
	}
	if !path.IsAbs(command.Dir) {
		command.Dir = path.Join(sandbox.WorkspaceDir, command.Dir)
	}
	maps.Copy(command.Env, j.Intent.Env)
	command.Env["SLUICE_AGENT"], command.Env["SLUICE_JOB"] = j.Event.Agent, j.Event.ID
	if j.Intent.StoreStdout {
		var end func()
		command.Stdout, end = j.storeStdout()
		defer end()
	}
	leaveShell, err := j.enterShell(box, &command)
	if err != nil {
		return err
	}
	defer j.equip(box, &command)()
	began := time.Now()
	exit, err := j.runIn(box, command)
	w.countFailure(j.ctx, metrics.Run, err)
	summary := capture.Close()
	j.outcome = ledger.Outcome{
		Status: wire.StatusCompleted, Backend: w.Backends[j.Event.Tier].Name(), DurationMS: time.Since(began).Milliseconds(),
		Stdout: summary.Stdout, Stderr: summary.Stderr, StdoutCut: summary.StdoutCut, StderrCut: summary.StderrCut,
		Truncated: summary.Truncated, Redactions: summary.Redactions,
	}
	if err == nil {
		j.outcome.ExitCode, j.outcome.CPUMS, j.outcome.PeakMemory = &exit.Code, exit.Usage.CPU.Milliseconds(), exit.Usage.PeakMemory
		j.explain(exit, profile, command.Timeout)
	}
	if j.checkHome(box, profile); box.home != "" && j.home.overflowed.Swap(false) {
		j.home.empty()
	}
	return leaveShell(err)
}

// runIn runs a command where the rest of its session, and the requests for a background job, reach it.
func (j *job) runIn(box *box, command sandbox.Command) (sandbox.Exit, error) {
	ended, err := j.detach(&command)
	if err != nil {
		return sandbox.Exit{}, err
	}
	defer ended()
	if j.home != nil && j.Event.Tier != wire.TierHost {
		defer j.home.loopback.Share(&command)()
	}
	return box.Run(j.ctx, command)
}

// explain turns how the command ended into a status and a message for the model.
func (j *job) explain(exit sandbox.Exit, profile config.Profile, timeout time.Duration) {
	switch {
	case exit.TimedOut && j.Event.Background:
		j.outcome.Status = wire.StatusTimedOut
		j.say("the background job reached the end of its lifetime of %s; start it again if it is still needed", timeout)
	case exit.TimedOut:
		j.outcome.Status = wire.StatusTimedOut
		j.say(`the command was ended after %s; set "timeout" (up to %d seconds) if it needs longer, or "background": true if it is a server`, timeout, wire.MaxTimeout)
	case exit.Exceeded != "":
		j.outcome.Status, j.outcome.Limit = wire.StatusLimitExceeded, string(exit.Exceeded)
		j.say("%s", exceeded(exit.Exceeded, profile))
	}
	if exit.LeftBehind && j.Event.Background {
		j.say("processes that the command left running were ended with it; keep the server in the foreground, without &")
	} else if exit.LeftBehind {
		j.say(`processes that the command left running were ended with it; to keep one running, send it by itself, without &, with "background": true and a "session"`)
	}
	j.explainReadOnly()
}

func exceeded(limit sandbox.Limit, profile config.Profile) string {
	bound := map[sandbox.Limit]any{
		sandbox.LimitMemory: profile.Memory, sandbox.LimitCPU: profile.CPU, sandbox.LimitTasks: profile.Tasks,
		sandbox.LimitTmp: profile.Tmp, sandbox.LimitWrites: profile.Writes,
	}[limit]
	return fmt.Sprintf(`the command ran into the %s limit of profile %s (%v); do less at a time, or name a larger "profile"`, limit, profile.Name, bound)
}

// say adds a sentence to the job's message.
func (j *job) say(format string, args ...any) {
	sentence, _ := j.worker.redactor.String(fmt.Sprintf(format, args...))
	j.outcome.Message = strings.TrimPrefix(j.outcome.Message+"; "+sentence, "; ")
}

// fail ends a job that could not be carried out.
func (j *job) fail(err error) {
	conflict, isConflict := errors.AsType[*workspace.ConflictError](err)
	cause, hasStatus := errors.AsType[*stopped](err)
	switch {
	case hasStatus:
		j.outcome.Status = cause.status
		j.say("%s", cause.message)
	case errors.Is(err, sandbox.ErrWorkingDir):
		j.outcome.Status = wire.StatusInvalid
		j.say(`"working_dir" must be an existing folder inside the workspace or /tmp, symlinks included; nothing ran`)
	case errors.Is(err, sandbox.ErrBadCommand):
		j.outcome.Status = wire.StatusInvalid
		j.say("%v; nothing ran", err)
	case errors.Is(err, errMarker):
		j.outcome.Status = wire.StatusDenied
		j.say("%v; nothing ran", err)
	case isConflict:
		j.outcome.Status = wire.StatusConflict
		j.say("nothing was applied, because these paths have been changed by someone else: %s; look at them as they are now, then try again",
			listPaths(conflict.Paths))
	default:
		j.outcome.Status = wire.StatusFailed
		j.say("nothing was applied: %v", err)
	}
	j.finish()
}

// finish records the job's end, and reports whether that was stored.
func (j *job) finish() bool {
	if cause, ok := errors.AsType[*stopped](context.Cause(j.ctx)); ok && !j.committed {
		j.outcome.Status, j.outcome.Message = cause.status, cause.message
		if cause.status == wire.StatusInterrupted && j.Event.Background {
			j.outcome.Message = fmt.Sprintf("worker %s was stopped, and the background job with it; start it again under a new id", j.worker.name)
		}
		j.explainReadOnly()
	}
	j.outcome.Status = cmp.Or(j.outcome.Status, wire.StatusCompleted)
	if j.report.enter(ledger.Ended, j.outcome.Status, j.outcome.Message, func(e *ledger.Event) { e.Outcome = &j.outcome }) != nil {
		return false
	}
	j.afterwards = append(j.afterwards, func() {
		if j.Event.Sensitive || j.Intent.StdinObject != "" || j.outcome.Shell != nil {
			j.worker.receipts.review(j.Receipt)
		} else {
			j.worker.receipts.drop(j.Event.Agent, j.Receipt)
		}
		j.Event.Log(j.worker.Log, slog.LevelInfo, "job ended", "status", j.outcome.Status, "exit_code", j.outcome.ExitCode,
			"tier", j.Event.Tier, "duration_ms", j.outcome.DurationMS, "stdout_bytes", int64(len(j.outcome.Stdout))+j.outcome.StdoutCut,
			"stderr_bytes", int64(len(j.outcome.Stderr))+j.outcome.StderrCut, "redactions", j.outcome.Redactions, "applied", j.outcome.Applied)
	})
	return true
}
