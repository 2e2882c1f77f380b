package console

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const jobsPerPage = 50

// span is a stretch of time that ends now.
type span struct {
	Name, Label string
	length      time.Duration
}

var spans = []span{{"1h", "Last hour", time.Hour}, {"24h", "Last 24 hours", 24 * time.Hour}, {"7d", "Last 7 days", 7 * 24 * time.Hour}, {"30d", "Last 30 days", 30 * 24 * time.Hour}}

func spanStart(name string) (time.Time, error) {
	at := slices.IndexFunc(spans, func(s span) bool { return s.Name == name })
	if at < 0 {
		return time.Time{}, rpc.Errorf(wire.ErrorBadRequest, "there is no span of time %.40q; use 1h, 24h, 7d or 30d", name)
	}
	return time.Now().Add(-spans[at].length), nil
}

type jobsPage struct {
	ledger.Page
	// Filter holds the filters that are set. Narrow is set if one is under "More filters".
	Filter url.Values
	Narrow bool
	// Newest and Older are the addresses of other pages, if there are any.
	Newest, Older string

	Agents   []registry.Agent
	Statuses []wire.Status
	Spans    []span
}

func readQuery(form url.Values) (q ledger.Query, filter url.Values, err error) {
	var since string
	filter = url.Values{}
	for name, field := range map[string]*string{
		"command": &q.Command, "status": (*string)(&q.Status), "agent": &q.Agent, "since": &since,
		"path": &q.Path, "change": (*string)(&q.Change), "host": &q.Host, "rule": &q.Rule,
		"session": &q.Session, "workspace": &q.Workspace, "trace": &q.TraceID,
	} {
		if *field = strings.ToValidUTF8(strings.TrimSpace(form.Get(name)), ""); *field != "" {
			filter.Set(name, *field)
		}
	}
	if q.Status != "" && !slices.Contains(wire.Statuses(), q.Status) {
		return q, nil, rpc.Errorf(wire.ErrorBadRequest, "there is no status %.40q; use one of %v", q.Status, wire.Statuses())
	}
	if before := form.Get("before"); before != "" {
		if q.Before, err = strconv.ParseUint(before, 10, 64); err != nil {
			return q, nil, rpc.Errorf(wire.ErrorBadRequest, "%.40q is not a place in the list of jobs", before)
		}
	}
	if q.Limit = jobsPerPage; since != "" {
		q.Since, err = spanStart(since)
	}
	return q, filter, err
}

func listJobs(v *visit) error {
	q, filter, err := readQuery(v.r.Form)
	if err != nil {
		return err
	}
	body := jobsPage{Filter: filter, Statuses: wire.Statuses(), Spans: spans}
	body.Narrow = slices.ContainsFunc([]string{"path", "change", "host", "rule", "session", "workspace", "trace"}, filter.Has)
	if body.Page, err = v.call(ops.Log, q); err != nil {
		return err
	}
	if body.Agents, err = v.call(ops.Agents, ops.None{}); err != nil {
		return err
	}
	if q.Before != 0 {
		body.Newest = "/jobs?" + filter.Encode()
	}
	if older := maps.Clone(filter); body.Next != 0 {
		older.Set("before", strconv.FormatUint(body.Next, 10))
		body.Older = "/jobs?" + older.Encode()
	}
	return v.show(page{Template: "jobs", Title: "Jobs", Section: "jobs", Body: body})
}
