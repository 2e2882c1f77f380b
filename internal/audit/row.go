package audit

import (
	"math"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

// row is a job in the table job_versions. It follows from the job's events alone.
type row struct {
	Seq             uint64    `ch:"seq"`
	LastSeq         uint64    `ch:"last_seq"`
	Seqs            []uint64  `ch:"seqs"`
	Submitted       time.Time `ch:"submitted"`
	Agent           string    `ch:"agent"`
	ID              string    `ch:"id"`
	Session         string    `ch:"session"`
	SessionName     string    `ch:"session_name"`
	Turn            string    `ch:"turn"`
	Tool            string    `ch:"tool"`
	Background      uint8     `ch:"background"`
	TraceID         string    `ch:"trace_id"`
	Intent          string    `ch:"intent"`
	Command         string    `ch:"command"`
	Reason          string    `ch:"reason"`
	Role            string    `ch:"role"`
	Decision        string    `ch:"decision"`
	Rules           []string  `ch:"rules"`
	DeniedBy        string    `ch:"denied_by"`
	Policy          string    `ch:"policy"`
	Asked           uint8     `ch:"asked"`
	Approver        string    `ch:"approver"`
	Tier            string    `ch:"tier"`
	Profile         string    `ch:"profile"`
	Workspace       string    `ch:"workspace"`
	Worker          string    `ch:"worker"`
	Backend         string    `ch:"backend"`
	Attempts        uint8     `ch:"attempts"`
	Status          string    `ch:"status"`
	Ended           uint8     `ch:"ended"`
	Message         string    `ch:"message"`
	ExitCode        *int32    `ch:"exit_code"`
	Stdout          string    `ch:"stdout"`
	Stderr          string    `ch:"stderr"`
	Truncated       uint8     `ch:"truncated"`
	Redactions      uint32    `ch:"redactions"`
	CPUMS           uint64    `ch:"cpu_ms"`
	PeakMemoryBytes uint64    `ch:"peak_memory_bytes"`
	Applied         uint8     `ch:"applied"`
	Added           uint32    `ch:"added"`
	Modified        uint32    `ch:"modified"`
	Deleted         uint32    `ch:"deleted"`
	ChangePaths     []string  `ch:"change_paths"`
	ChangeKinds     []string  `ch:"change_kinds"`
	Undoes          string    `ch:"undoes"`
	HostsAsked      []string  `ch:"hosts_asked"`
	HostsReached    []string  `ch:"hosts_reached"`
	HostsRefused    []string  `ch:"hosts_refused"`
	QueueMS         float64   `ch:"queue_ms"`
	ApprovalMS      float64   `ch:"approval_ms"`
	RunMS           float64   `ch:"run_ms"`
	TotalMS         float64   `ch:"total_ms"`
}

var rowColumns = sync.OnceValue(func() sql {
	var names []string
	for field := range reflect.TypeFor[row]().Fields() {
		names = append(names, field.Tag.Get("ch"))
	}
	return sql(strings.Join(names, ", "))
})

// fields returns a pointer to each column, in the order of rowColumns.
func (r *row) fields() (pointers []any) {
	for _, field := range reflect.ValueOf(r).Elem().Fields() {
		pointers = append(pointers, field.Addr().Interface())
	}
	return pointers
}

// difference names the first column in which two rows differ, or returns "".
func (r *row) difference(other *row) string {
	theirs := reflect.ValueOf(other).Elem()
	for field, ours := range reflect.ValueOf(r).Elem().Fields() {
		their := theirs.FieldByIndex(field.Index)
		same := reflect.DeepEqual(ours.Interface(), their.Interface()) || ours.Kind() == reflect.Slice && ours.Len()+their.Len() == 0
		if moment, isTime := reflect.TypeAssert[time.Time](ours); isTime {
			same = moment.Equal(their.Interface().(time.Time))
		}
		if !same {
			return field.Tag.Get("ch")
		}
	}
	return ""
}

// fold returns the row of a job whose events begin with its first.
func fold(events []ledger.Event) *row {
	r := &row{}
	for _, event := range events {
		r.add(event)
	}
	return r
}

// follows reports whether event is the row's next.
func (r *row) follows(event ledger.Event) bool {
	return r != nil && len(r.Seqs)+1 == event.Step && r.TraceID == event.TraceID && r.Submitted.Unix() == dateTime(event.Submitted)
}

func (r *row) add(e ledger.Event) {
	if r.Seq == 0 {
		in, command := e.Sent()
		r.Seq, r.Submitted, r.Agent, r.ID, r.TraceID = e.Revision, time.Unix(dateTime(e.Submitted), 0), e.Agent, e.ID, e.TraceID
		r.Intent, r.Command, r.Reason = e.Intent, command, in.Reason
	}
	r.Session, r.SessionName, r.Turn, r.Tool, r.Background = e.Session, e.SessionName, e.Turn, e.Tool, flag(e.Background)
	// Clocks differ between machines, and no span may come out negative.
	total := max(r.TotalMS, float64(e.Time.Sub(e.Submitted).Microseconds())/1000)
	switch wire.Status(r.Status) {
	case "", wire.StatusQueued:
		r.QueueMS += total - r.TotalMS
	case wire.StatusAwaitingApproval:
		r.ApprovalMS += total - r.TotalMS
	}
	// Policy lists the strictest rule first, and those on effects after those on the command.
	if e.Status == wire.StatusDenied && e.Decision == wire.Deny && len(e.Rules) > len(r.Rules) {
		r.DeniedBy = e.Rules[len(r.Rules)]
	}
	r.TotalMS, r.LastSeq, r.Seqs = total, e.Revision, append(r.Seqs, e.Revision)
	r.Role, r.Decision, r.Rules, r.Policy, r.Approver = e.Role, string(e.Decision), e.Rules, e.Policy, e.Approver
	r.Tier, r.Profile, r.Workspace, r.Worker, r.Undoes = string(e.Tier), e.Profile, e.Workspace, e.Worker, e.Undoes
	r.Status, r.Message, r.Attempts = string(e.Status), e.Message, uint8(min(e.Attempt, math.MaxUint8))
	r.Ended, r.Asked = flag(e.Status.Final()), r.Asked|flag(e.Status == wire.StatusAwaitingApproval)
	r.HostsAsked, r.HostsReached, r.HostsRefused = e.Hosts, e.Reached(), e.Refused()
	o := e.Outcome
	if o == nil {
		return
	}
	if r.ExitCode = nil; o.ExitCode != nil {
		r.ExitCode = new(int32(*o.ExitCode))
	}
	r.Backend, r.Stdout, r.Stderr, r.Truncated, r.Redactions = o.Backend, o.Stdout, o.Stderr, flag(o.Truncated), uint32(o.Redactions)
	r.RunMS, r.CPUMS, r.PeakMemoryBytes = float64(o.DurationMS), uint64(o.CPUMS), uint64(o.PeakMemory)
	r.Applied, r.Added, r.Modified, r.Deleted = flag(o.Applied), uint32(o.Totals.Added), uint32(o.Totals.Modified), uint32(o.Totals.Deleted)
	r.ChangePaths, r.ChangeKinds = nil, nil
	for _, change := range e.AllChanges() {
		r.ChangePaths, r.ChangeKinds = append(r.ChangePaths, change.Path), append(r.ChangeKinds, string(change.Change))
	}
}

func flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}
