package dispatch

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/policy"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/session"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/tracing"
	"github.com/sluice/sluice/wire"
)

const summaryBytes = 200

// submission is an intent as it lies in an agent's stream.
type submission struct {
	agent, id string
	text      []byte
	header    nats.Header
	sequence  uint64
	time      time.Time
	// receipt is the ack subject of the delivery at hand, if there is one.
	receipt string
	// admitted is set if that delivery made the job.
	admitted bool

	intent wire.Intent
	// invalid is why text is no intent.
	invalid error
	call
	// sessionName is the session that the intent names. Visited is its record, which says where the job
	// goes, and session is the same if the job also has its shell.
	sessionName      string
	visited, session *session.Record
}

// made reports whether a job comes from this very submission, and not from an earlier one under its id.
func (s *submission) made(job ledger.Event) bool {
	return job.Intake == s.sequence && job.Submitted.Equal(s.time)
}

func (s *submission) parse() {
	s.intent, s.invalid = intent.Parse(s.text)
	s.sessionName = s.intent.Session
	if s.invalid == nil && s.intent.ID != "" && s.intent.ID != s.id {
		s.invalid = fmt.Errorf(`"id" is %q but the job is being submitted as %q; leave "id" out`, s.intent.ID, s.id)
	}
	s.unwrap()
}

func (s *submission) digest() string {
	if s.invalid == nil {
		return intent.Digest(s.sent)
	}
	sum := sha256.Sum256(s.text)
	return hex.EncodeToString(sum[:16])
}

// refusal ends a job before it runs.
type refusal struct {
	status  wire.Status
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status wire.Status, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// newJob returns the unwritten state that a job's first event follows.
func (d *Dispatcher) newJob(s *submission) ledger.Event {
	text, secrets := d.redactor.String(string(s.text))
	job := ledger.Job{
		Agent: s.agent, ID: s.id, TraceID: traceID(s.header.Get(wire.HeaderTraceParent)),
		Submitted: s.time.UTC(), Digest: s.digest(), Intake: s.sequence, Sensitive: secrets > 0,
	}
	job.ParentSpan = tracing.Parent(s.header.Get(wire.HeaderTraceParent), job.TraceID)
	if turn := s.header.Get(wire.HeaderTurn); wire.ValidName(turn) {
		job.Turn = turn
	}
	if job.Background = s.intent.Background; s.sessionName != "" {
		job.Session, job.SessionName = d.resolveSession(s.agent, s.sessionName)
	}
	summary := text
	if s.invalid == nil {
		summary, secrets = d.redactor.String(intent.Describe(s.intent))
		job.Sensitive = job.Sensitive || secrets > 0
	}
	job.Summary = textsafe.Shorten(summary, summaryBytes)
	return ledger.Event{Job: job, Intent: text}
}

// admit judges a new or waiting job and stores the decision, unless the job has to wait for its
// session. It returns [ledger.ErrLost] if the id is taken.
func (d *Dispatcher) admit(ctx context.Context, event ledger.Event, s *submission) (ledger.Event, error) {
	var message string
	ahead, err := d.joinSession(ctx, s, &event)
	if err == nil && ahead.ID != "" {
		return event, d.wait(ctx, &event, ahead, s)
	}
	if err == nil {
		message, err = d.judge(ctx, s, &event.Job)
	}
	if err == nil {
		err = d.spendRate(ctx, event)
	}
	if err == nil {
		err = d.seatBackground(ctx, event.Job)
	}
	if err == nil {
		err = d.bindSession(ctx, s, &event.Job)
	}
	refused, isRefusal := errors.AsType[*refusal](err)
	switch {
	case isRefusal:
		event = event.Enter(ledger.Ended, refused.status, refused.message)
	case err != nil:
		return event, err
	case event.Decision == wire.Approve:
		event = event.Enter(ledger.Held, wire.StatusAwaitingApproval, message+describeShell(s.shell()))
	default:
		event = event.Enter(ledger.Queued, wire.StatusQueued, d.whyWaiting(event.Job))
	}
	event.Shell = s.shell()
	event.Message, _ = d.redactor.String(event.Message)
	return event, d.record(ctx, &event)
}

// judge fills in where and how the job would run, and returns policy's message. It changes
// nothing outside job. A job that must not run gives a [*refusal].
func (d *Dispatcher) judge(ctx context.Context, s *submission, job *ledger.Job) (string, error) {
	if s.invalid != nil {
		return "", refuse(wire.StatusInvalid, "%v", s.invalid)
	}
	agent, known := d.registry.Agents.Get(s.agent)
	if job.Operator = d.warrantor(s); job.Operator != "" {
		agent = registry.Agent{Name: s.agent, Role: policy.DefaultRole}
	} else if !known || agent.Revoked {
		return "", refuse(wire.StatusDenied, "agent %s is not registered, or has been revoked", s.agent)
	}
	if err := d.resolveCall(ctx, agent, s, job); err != nil {
		return "", err
	}
	if d.carriesMarker(s.intent) {
		job.Decision, job.Rules = wire.Deny, []string{"marker"}
		return "", refuse(wire.StatusDenied, "the intent holds a marker that Sluice put in place of a secret or of cut output, "+
			"and writing it would replace the real content; change the text around it without repeating it, for example with sed")
	}
	rules, err := d.registry.Policy()
	if err != nil {
		return "", err
	}
	place, unplaced := d.locate(ctx, agent, s, job)
	if _, isRefusal := errors.AsType[*refusal](unplaced); unplaced != nil && !isRefusal {
		return "", unplaced
	}
	in, unknownEnv := s.shell().Start(s.intent)
	judgement := rules.Judge(policy.Request{
		Agent: agent.Name, Role: agent.Role, Intent: in, UnknownEnv: unknownEnv,
		Workspace: place.Name, WorkspacePath: place.Path,
		Target: cmp.Or(job.Worker, s.intent.Target), Time: time.Now(), ToolWrites: s.toolWrites(), ByOperator: job.Operator != "",
		Granted: func(scope string) bool { return d.granted(job, scope) },
		HasHostTier: func() bool {
			return slices.ContainsFunc(d.workers(cmp.Or(job.Worker, s.intent.Target)), func(w registry.Worker) bool { return slices.Contains(w.Tiers, wire.TierHost) })
		},
	})
	job.Role, job.Policy, job.Decision, job.Rules = agent.Role, rules.Version(), judgement.Decision, judgement.Rules
	job.Tier, job.Discard, job.OnlyReads = judgement.Tier, judgement.Discard, judgement.OnlyReads && s.intent.Session != ""
	job.Hosts, job.Scopes = d.redactAll(judgement.Hosts), d.redactAll(judgement.Scopes)
	job.Addresses, job.HostGrants, job.Notice = judgement.Addresses, judgement.HostGrants, judgement.Notice
	job.Profile = cmp.Or(judgement.Profile, s.intent.Profile, config.DefaultProfile)
	job.Timeout = cmp.Or(s.intent.Timeout, judgement.Timeout.Seconds(), wire.DefaultTimeout)
	if job.Background = s.intent.Background; job.Background {
		lifetime := time.Duration(d.Config.Sessions.BackgroundLifetime).Seconds()
		job.Timeout = min(cmp.Or(s.intent.Timeout, lifetime), lifetime)
	}
	for _, need := range judgement.Needs {
		job.Needs = append(job.Needs, d.redactAll([]string{string(need)})...)
	}
	if judgement.Decision == wire.Deny {
		return "", refuse(wire.StatusDenied, "%s", judgement.Message)
	}
	if unplaced != nil {
		return "", unplaced
	}
	if judgement.Impossible != "" {
		return "", refuse(wire.StatusFailed, "the job cannot be carried out: %s; do without it, or ask an operator", judgement.Impossible)
	}
	return judgement.Message, d.checkServable(ctx, *job, s.intent.Target)
}

func (d *Dispatcher) carriesMarker(in wire.Intent) bool {
	for _, value := range in.Env {
		if d.redactor.HasMarker([]byte(value)) {
			return true
		}
	}
	return slices.ContainsFunc([][]byte{[]byte(in.Command), []byte(in.Stdin), in.StdinBase64}, d.redactor.HasMarker)
}

func (d *Dispatcher) redactAll(texts []string) []string {
	var redacted []string
	for _, text := range texts {
		text, _ = d.redactor.String(text)
		redacted = append(redacted, text)
	}
	return redacted
}

// granted reports whether a remembered approval covers scope, and notes its use on the job.
func (d *Dispatcher) granted(job *ledger.Job, scope string) bool {
	for id, grant := range d.registry.Grants.All() {
		if grant.Agent == job.Agent && grant.Workspace == job.Workspace &&
			time.Now().Before(grant.Expires) && slices.Contains(grant.Scopes, scope) {
			if !slices.Contains(job.Grants, id) {
				job.Grants = append(job.Grants, id)
			}
			return true
		}
	}
	return false
}

// checkUntaken returns [ledger.ErrLost] for an unwritten job whose id the ledger has.
func (d *Dispatcher) checkUntaken(ctx context.Context, job ledger.Event) error {
	if job.Step > 0 {
		return nil
	}
	_, err := d.ledger.Last(ctx, job.Agent, job.ID)
	if errors.Is(err, ledger.ErrUnknown) {
		return nil
	}
	return cmp.Or(err, ledger.ErrLost)
}

func (d *Dispatcher) spendRate(ctx context.Context, job ledger.Event) error {
	rules, err := d.registry.Policy()
	if err != nil {
		return err
	}
	limits := rules.Limits(job.Agent, job.Role)
	if limits.Rate == 0 || job.Operator != "" {
		return nil
	}
	// A repeat of a known id is answered from the ledger, and costs nothing.
	if err := d.checkUntaken(ctx, job); err != nil {
		return err
	}
	wait, err := d.registry.TakeTurn(ctx, job.Agent, limits.Rate, limits.Per)
	if err != nil || wait == 0 {
		return err
	}
	return refuse(wire.StatusDenied, "agent %s may submit %d jobs in %s; wait %s, then send this again under a new id",
		job.Agent, limits.Rate, limits.Per, wait.Truncate(time.Second)+time.Second)
}

// whyWaiting explains a queued job that will not start soon, or returns "".
func (d *Dispatcher) whyWaiting(job ledger.Job) string {
	if pause, paused := d.registry.Paused(job.Agent, job.Workspace); paused && job.Operator == "" {
		return strings.TrimSuffix(fmt.Sprintf("waiting: operator %s has paused %s: %s", pause.Operator, pause, pause.Reason), ": ")
	}
	if worker, known := d.registry.Workers.Get(job.Worker); known && !worker.Online() {
		return fmt.Sprintf("waiting: worker %s, which serves workspace %s, is not taking jobs at present", worker.Name, job.Workspace)
	} else if reason := worker.Down[job.Tier]; reason != "" {
		return fmt.Sprintf("waiting: worker %s cannot run tier %s at present: %s", worker.Name, job.Tier, reason)
	}
	return ""
}

// traceID returns the trace id of a W3C traceparent header, or a new one.
func traceID(traceParent string) string {
	id := make([]byte, 16)
	if parts := strings.Split(traceParent, "-"); len(parts) >= 4 && strings.Trim(parts[1], "0") != "" {
		if given, err := hex.DecodeString(parts[1]); err == nil && len(given) == len(id) {
			return hex.EncodeToString(given)
		}
	}
	rand.Read(id)
	return hex.EncodeToString(id)
}
