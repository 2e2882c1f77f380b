package console

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/approval"
	"github.com/sluice/sluice/internal/audit"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/wire"
)

func TestContentCannotPassForAHeader(t *testing.T) {
	got := layOut(ops.Job{}, approval.Patch{Diff: `diff --git a/a b b/a b
--- a/a b
+++ b/a b
@@ -7,2 +9,3 @@
--- a/other
+++ b/other
+diff --git a/other b/other
 # Empty folder added: other
# Binary file added: logo.png (9 bytes)
# diff --git a/.git/config b/.git/config
# old mode 100644
# @@ -0,0 +1 @@
# +Text
`})
	want := &patch{Notes: []string{"Binary file added: logo.png (9 bytes)"}, Files: []*patchFile{
		{"a b", 2, 1, []patchLine{
			{"hunk", 0, 0, "@@ -7,2 +9,3 @@"}, {"remove", 7, 0, "--- a/other"}, {"add", 0, 9, "+++ b/other"},
			{"add", 0, 10, "+diff --git a/other b/other"}, {"same", 8, 11, " # Empty folder added: other"},
		}},
		{".git/config", 1, 0, []patchLine{{"note", 0, 0, "old mode 100644"}, {"hunk", 0, 0, "@@ -0,0 +1 @@"}, {"add", 0, 1, "+Text"}}},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v with %+v", got, got.Files[0])
	}
}

func TestBarsStackToTheScale(t *testing.T) {
	start := time.Date(2027, 1, 5, 0, 0, 0, 0, time.UTC)
	every := map[wire.Status]uint64{}
	for _, status := range wire.Statuses() {
		every[status] = 1
	}
	c := chartsPage{StepSeconds: 3600, Volume: []audit.Bucket{
		{Start: start, Jobs: map[wire.Status]uint64{wire.StatusCompleted: 45, wire.StatusDenied: 6}}, {Start: start.Add(time.Hour), Jobs: every},
	}}
	c.drawVolume()
	got := []any{c.Total, c.Scale, c.Ticks, c.Columns[0].Blocks, c.Columns[1].X}
	want := []any{
		uint64(51 + len(every)), []uint64{60, 30, 0}, []tick{{"50.00%", "01:00"}},
		[]block{{"good", "25.00%", "75.00%"}, {"refused", "15.00%", "10.00%"}}, "55.00%",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAJobThatReachedOutside(t *testing.T) {
	started := ledger.Event{Agent: "a", ID: "j"}.Enter(ledger.Started, wire.StatusRunning, "")
	started.Dialled, started.Binaries = []string{"a.example:443"}, []host.Binary{{Path: "/usr/bin/df", SHA256: "ab12", User: "nobody"}}
	first := started.Next(ledger.Streaming)
	last := first.Enter(ledger.Ended, wire.StatusCompleted, "")
	last.Outcome = &ledger.Outcome{ExitCode: new(0), StdoutObject: "o", Connections: []ledger.Connection{
		{Host: "a.example", Port: 443, Allowed: true, Count: 2, BytesReceived: 2048}, {Host: "b.example", Port: 80, Count: 1, Reason: "no rule allows it"},
	}}
	body := jobPage{Event: last, Asked: approval.Asked{StdinObject: "in@00"}, Timeline: timeline([]ledger.Event{started, first, first.Next(ledger.Streaming), last})}
	html := render(t, "job.html", body)
	for _, want := range []string{"reaching outside", "ab12", "2 times, 0 B out, 2 KiB in", "b.example:80", "no rule allows it", "an uploaded file", "went to a file"} {
		if times := strings.Count(html, want); times != 1 {
			t.Errorf("the page has %q %d times", want, times)
		}
	}
}

func TestAnUnhealthyWorkerSaysWhy(t *testing.T) {
	worker := registry.Worker{Name: "w", Seen: time.Now(), Down: map[wire.Tier]string{wire.TierHigh: "the daemon is gone"}}
	html := render(t, "fleet.html", fleetPage{Workers: []registry.Worker{worker}})
	if !strings.Contains(html, `pill bad">unhealthy`) || !strings.Contains(html, "No high jobs: the daemon is gone") {
		t.Errorf("the page is %s", html)
	}
}

func render(t *testing.T, template string, body any) string {
	t.Helper()
	var html strings.Builder
	if err := newPages("tag").load().ExecuteTemplate(&html, template, page{Body: body}); err != nil {
		t.Fatal(err)
	}
	return html.String()
}

func TestFormats(t *testing.T) {
	for got, want := range map[string]string{
		count(999): "999", count(uint64(1234567)): "1,234,567", size(999): "999 B", size(1536): "1.5 KiB", size(1023900): "999.9 KiB",
		size(int64(10 << 30)): "10 GiB", duration(-time.Second): "0 ms", duration(1500 * time.Microsecond): "1.5 ms",
		duration(61 * time.Minute): "1 h 1 min", plural(1, "job"): "1 job", percent(0, 0): "0.00%",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestABackgroundJobsPage(t *testing.T) {
	first := ledger.Event{Agent: "a", ID: "server", Session: "s1", SessionName: "web", Turn: "turn-7", Tool: "serve", Background: true}.Enter(ledger.Waiting, wire.StatusQueued, "")
	queued := first.Enter(ledger.Queued, wire.StatusQueued, "")
	started := queued.Enter(ledger.Started, wire.StatusRunning, "")
	first.Behind, queued.Shell, started.Detached = "earlier", &ledger.Shell{Dir: "/workspace/site"}, true
	detached := started.Next(ledger.Streaming)
	signalled := detached.Next(ledger.Streaming)
	signalled.Control = "signal HUP"
	history := []ledger.Event{first, queued, started, detached, signalled, signalled.Next(ledger.Streaming)}
	body := newJobPage(history)
	var titles []string
	for _, s := range body.Timeline {
		titles = append(titles, s.Title)
	}
	if got, want := strings.Join(titles, ", "), "submitted, waiting in its session, queued, running, in the background, controlled"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	html := render(t, "job.html", body)
	for _, want := range []string{`href="/jobs/a/earlier"`, `href="/jobs?session=s1">web<`, "/workspace/site", "turn-7", "<code>serve<", ">background<", "signal HUP"} {
		if !strings.Contains(html, want) {
			t.Errorf("the page lacks %s", want)
		}
	}
}
