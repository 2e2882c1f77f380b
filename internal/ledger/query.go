package ledger

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/wire"
)

const (
	// MaxPage bounds the jobs in one [Page].
	MaxPage = 1000
	// maxFilterBytes bounds each text in a [Query].
	maxFilterBytes = 4096
)

// Query selects jobs. A zero field selects all.
type Query struct {
	Agent     string      `json:"agent,omitzero"`
	Workspace string      `json:"workspace,omitzero"`
	Status    wire.Status `json:"status,omitzero"`
	// Path is a changed file, or a folder above one, in the workspace. Change says what happened to it.
	Path   string          `json:"path,omitzero"`
	Change wire.ChangeKind `json:"change,omitzero"`
	// Command is text that the command holds, in either case.
	Command string `json:"command,omitzero"`
	// Host is one that the job asked for, reached or was refused.
	Host    string `json:"host,omitzero"`
	Session string `json:"session,omitzero"`
	Rule    string `json:"rule,omitzero"`
	TraceID string `json:"trace_id,omitzero"`
	// Since and Until bound the time of submission.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	Limit int       `json:"limit,omitzero"`
	// Before continues from [Page.Next].
	Before uint64 `json:"before,omitzero"`
}

// Page is some jobs, newest first, each as its last event without output or change list.
type Page struct {
	Jobs []Event `json:"jobs"`
	// Next is zero when there are no older jobs. A page can be short, or empty, and still have one.
	Next uint64 `json:"next,omitzero"`
}

// Normalise returns the query in the form that its other methods need, or says what is wrong with it.
func (q Query) Normalise() (Query, error) {
	for _, text := range []string{q.Workspace, q.Path, q.Command, q.Host, q.Session, q.Rule, q.TraceID} {
		if len(text) > maxFilterBytes {
			return q, fmt.Errorf("a filter may hold at most %d bytes", maxFilterBytes)
		}
	}
	if q.Path = path.Clean(q.Path); q.Path == "/workspace" || strings.HasPrefix(q.Path, "/workspace/") {
		q.Path = path.Clean("." + strings.TrimPrefix(q.Path, "/workspace"))
	}
	if q.Path == "." {
		q.Path = ""
	}
	q.Command, q.Host, q.TraceID = lowerASCII(q.Command), strings.ToLower(q.Host), strings.ToLower(q.TraceID)
	q.Limit = min(cmp.Or(q.Limit, MaxPage), MaxPage)
	switch kinds := []wire.ChangeKind{wire.Added, wire.Modified, wire.Deleted}; {
	case q.Status != "" && !slices.Contains(wire.Statuses(), q.Status):
		return q, fmt.Errorf("there is no status %.64q; use one of %v", q.Status, wire.Statuses())
	case q.Change != "" && !slices.Contains(kinds, q.Change):
		return q, fmt.Errorf("there is no kind of change %.64q; use one of %v", q.Change, kinds)
	case path.IsAbs(q.Path) || strings.HasPrefix(q.Path+"/", "../"):
		return q, fmt.Errorf("%.200q is in no workspace; give the path from the top of one", q.Path)
	case q.Limit < 0:
		return q, fmt.Errorf("the limit cannot be negative, and is %d", q.Limit)
	case q.Agent != "":
		return q, wire.CheckName("agent name", q.Agent)
	}
	return q, nil
}

// lowerASCII folds case as ClickHouse's positionCaseInsensitive does.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c - 'A' + 'a'
		}
	}
	return string(lower)
}

// Spans reports whether a moment lies between Since and Until.
func (q Query) Spans(moment time.Time) bool {
	return !moment.Before(q.Since) && (q.Until.IsZero() || !moment.After(q.Until))
}

// MatchesFirst checks the conditions that a job's first event settles.
func (q Query) MatchesFirst(e Event) bool {
	if !wanted(q.Agent, e.Agent) || !wanted(q.TraceID, e.TraceID) || !q.Spans(e.Submitted) {
		return false
	}
	if !wanted(q.Session, e.Session) && q.Session != e.SessionName {
		return false
	}
	if q.Command == "" {
		return true
	}
	_, command := e.Sent()
	return strings.Contains(lowerASCII(command), q.Command)
}

// MatchesLast checks the conditions on a job's state.
func (q Query) MatchesLast(e Event) bool {
	return wanted(q.Status, e.Status) && wanted(q.Workspace, e.Workspace) &&
		(q.Rule == "" || slices.Contains(e.Rules, q.Rule)) &&
		(q.Host == "" || slices.Contains(slices.Concat(e.Hosts, e.Reached(), e.Refused()), q.Host)) &&
		(q.Path == "" && q.Change == "" || slices.ContainsFunc(e.AllChanges(), q.matchesChange))
}

func wanted[T ~string](filter, value T) bool { return filter == "" || filter == value }

func (q Query) matchesChange(c wire.Change) bool {
	folder, many := strings.CutSuffix(c.Path, Many)
	return wanted(q.Change, c.Change) && (q.Path == "" || strings.HasPrefix(c.Path+"/", q.Path+"/") ||
		many && (folder == "" || strings.HasSuffix(folder, "/")) && strings.HasPrefix(q.Path, folder))
}

// Sent returns the intent that a job's first event holds, and its command. Of an invalid intent
// it returns what can be read, and its whole text may stand for the command.
func (e Event) Sent() (wire.Intent, string) {
	in, err := intent.Parse([]byte(e.Intent))
	if err != nil {
		in = wire.Intent{}
		_ = json.Unmarshal([]byte(e.Intent), &in)
		return in, cmp.Or(in.Command, e.Intent)
	}
	in = tool.Effective(in)
	return in, intent.Describe(in)
}

// AllChanges returns the job's listed changes, and those that stand for the rest.
func (e Event) AllChanges() []wire.Change {
	if e.Outcome == nil {
		return nil
	}
	return slices.Concat(e.Outcome.Changes, e.Outcome.Unlisted)
}

// Reached returns the hosts that the proxy let the job dial.
func (e Event) Reached() []string {
	var hosts []string
	for _, address := range e.Dialled {
		if host, _, err := net.SplitHostPort(address); err == nil {
			hosts = append(hosts, host)
		}
	}
	return e.withConnections(hosts, true)
}

// Refused returns the hosts that the proxy kept the job from.
func (e Event) Refused() []string { return e.withConnections(nil, false) }

func (e Event) withConnections(hosts []string, allowed bool) []string {
	if e.Outcome != nil {
		for _, c := range e.Outcome.Connections {
			if c.Allowed == allowed {
				hosts = append(hosts, c.Host)
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// Brief returns e without its long texts and lists.
func (e Event) Brief() Event {
	e.Intent, e.HostOutput, e.Dialled, e.Shell = "", nil, nil, nil
	if e.Outcome != nil {
		outcome := *e.Outcome
		outcome.Stdout, outcome.Stderr, outcome.Changes, outcome.Unlisted, outcome.Connections = "", "", nil, nil, nil
		e.Outcome, outcome.Shell = &outcome, nil
	}
	return e
}
