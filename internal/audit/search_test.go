package audit

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

// awkward is text that would end or change a query if it were taken for SQL.
const awkward = "it's \\ \"$1\" ? {a:String} @b %_ \n -- ü"

// story fills a site so that some jobs have left the ledger, some are shipped, some are newer, and
// some are spread over all three. It returns each job's events, newest job first.
func story(s *site, move bool) (jobs [][]ledger.Event) {
	fill := func(n int) {
		for i := range n {
			jobs = append(jobs, madeUp(s.jobs+i))
		}
		s.fill(n)
	}
	slow, stuck, late, odd := longJob("slow"), longJob("stuck"), longJob("late"), longJob("odd")
	text, err := json.Marshal(wire.Intent{Command: "echo " + awkward, Session: "odd"})
	must(s.t, err)
	odd[0].Intent = string(text)
	odd[2].Outcome.Changes = []wire.Change{{Path: "docs/" + awkward, Change: wire.Added}, {Path: "old.txt", Change: wire.Deleted}}
	odd[2].Outcome.Unlisted = []wire.Change{{Path: "node_modules/**", Change: wire.Deleted}}
	// It waits for an earlier job of its session, and is a server.
	waits := ledger.Event{Agent: odd[0].Agent, ID: "odd", TraceID: odd[0].TraceID, Submitted: odd[0].Submitted, Intent: odd[0].Intent}
	waits.Version, waits.Kind, waits.Status, waits.Time, odd[0].Intent = 1, ledger.Waiting, wire.StatusQueued, waits.Submitted, ""
	odd = slices.Insert(odd, 0, waits)
	for i := range odd {
		e := &odd[i]
		e.Step, e.Session, e.SessionName, e.Turn, e.Tool, e.Background = i+1, "s-odd", "odd", "turn-1", "serve", true
	}
	late[2].Outcome.Changes = []wire.Change{{Path: "late.txt", Change: wire.Added}}

	fill(80)
	s.put(slow[0], stuck[0], stuck[1], late[0])
	s.put(odd...)
	jobs = append(jobs, slow, stuck[:2], late, odd)
	fill(15)
	if move {
		s.moveAll()
	}
	s.put(slow[1:]...)
	fill(25)
	s.ship()
	s.put(late[1:]...)
	fill(10)
	slices.Reverse(jobs)
	return jobs
}

// filters gives, for each query, the same condition in plain terms, or nil if no job is to match.
func filters() map[ledger.Query]func(first, last ledger.Event) bool {
	var none func(_, _ ledger.Event) bool
	is := func(id string) func(_, _ ledger.Event) bool {
		return func(first, _ ledger.Event) bool { return first.ID == id }
	}
	says := func(text string) func(_, _ ledger.Event) bool {
		return func(first, _ ledger.Event) bool { return first.ID != "odd" && strings.Contains(first.Summary, text) }
	}
	since, until := epoch.Add(150*time.Second+time.Millisecond), epoch.Add(330*time.Second)
	changed := func(kind wire.ChangeKind, prefix string) func(_, _ ledger.Event) bool {
		return func(_, last ledger.Event) bool {
			return last.Outcome != nil && slices.ContainsFunc(last.Outcome.Changes, func(c wire.Change) bool {
				return (kind == "" || c.Change == kind) && strings.HasPrefix(c.Path, prefix)
			})
		}
	}
	return map[ledger.Query]func(first, last ledger.Event) bool{
		{}: func(_, _ ledger.Event) bool { return true },
		{Since: epoch.AddDate(-90, 0, 0), Until: epoch.AddDate(900, 0, 0)}: func(_, _ ledger.Event) bool { return true },

		{Limit: 37}:                  func(_, _ ledger.Event) bool { return true },
		{Agent: "agent-2", Limit: 9}: func(first, _ ledger.Event) bool { return first.Agent == "agent-2" },
		{Workspace: "shop-1"}:        func(_, last ledger.Event) bool { return last.Workspace == "shop-1" },
		{Status: wire.StatusRunning}: is("stuck"),
		{Status: wire.StatusQueued}:  none,
		{Status: wire.StatusDenied}:  says("sudo"),
		{Since: since, Until: until}: func(first, _ ledger.Event) bool { return first.Submitted.After(since) && !first.Submitted.After(until) },

		{Command: "SUDO make"}:             says("sudo make"),
		{Command: awkward}:                 is("odd"),
		{Command: "' OR 1 --"}:             none,
		{Session: "odd"}:                   is("odd"),
		{Session: "s-odd"}:                 is("odd"),
		{Rule: "network"}:                  says("curl"),
		{Rule: "net"}:                      none,
		{Host: "API3.example.com"}:         says("api3."),
		{Host: "tracker.example.net"}:      func(first, last ledger.Event) bool { return first.Hosts != nil && last.Outcome != nil },
		{TraceID: madeUp(77)[0].TraceID}:   is("job-77"),
		{Path: "late.txt"}:                 is("late"),
		{Path: "docs/" + awkward}:          is("odd"),
		{Path: "/workspace/docs/"}:         is("odd"),
		{Path: "doc"}:                      none,
		{Path: "node_modules/a/b.js"}:      is("odd"),
		{Path: "node_modules2/b.js"}:       none,
		{Path: "./src", Limit: 15}:         changed("", "src/"),
		{Change: wire.Deleted}:             changed(wire.Deleted, ""),
		{Path: "src", Change: "deleted"}:   changed(wire.Deleted, "src/"),
		{Path: "old.txt", Change: "added"}: none,
	}
}

func TestEveryStoreGivesTheSameAnswers(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"ledger", "archive", "clickhouse"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			var asked sync.Map
			if store == "clickhouse" {
				s.withClickHouse().house.observe = func(text sql) { asked.Store(string(text), true) }
			}
			must(t, s.ledger.Record(t.Context(), ledger.Operation{Operator: "admin", Action: "pause"}))
			jobs := story(s, store != "ledger")
			must(t, s.ledger.Record(t.Context(), ledger.Operation{Operator: "admin", Action: "resume"}))

			for q, holds := range filters() {
				var want []string
				for _, events := range jobs {
					if last := events[len(events)-1]; holds != nil && holds(events[0], last) {
						want = append(want, last.ID+" "+string(last.Status))
					}
				}
				if expectEqual(t, q, s.ids(q), want); holds != nil && want == nil {
					t.Errorf("the story has no job for %+v", q)
				}
			}
			for _, events := range slices.Concat(jobs[len(jobs)-85:len(jobs)-78], jobs[:2]) {
				history, err := s.History(t.Context(), events[0].Agent, events[0].ID)
				must(t, err)
				got, _ := json.Marshal(history)
				if want, _ := json.Marshal(events); string(got) != string(want) {
					t.Errorf("the history of %s is\n%s\nwant\n%s", events[0].ID, got, want)
				}
			}
			if _, err := s.History(t.Context(), "agent-1", "never"); !errors.Is(err, ledger.ErrUnknown) {
				t.Errorf("an unknown job gives %v", err)
			}
			if _, err := s.ledger.Last(t.Context(), madeUp(3)[0].Agent, "job-3"); errors.Is(err, ledger.ErrUnknown) == (store == "ledger") {
				t.Errorf("in the ledger, an old job gives %v", err)
			}
			for limit, want := range [][]string{{"resume", "pause"}, {"resume"}, {"resume", "pause"}} {
				operations, err := s.Operations(t.Context(), ledger.Query{Limit: limit})
				must(t, err)
				var actions []string
				for _, op := range operations {
					actions = append(actions, op.Action)
				}
				expectEqual(t, "operations", actions, want)
			}
			s.expectWhole()
			if store != "clickhouse" {
				return
			}

			s.ship()
			checkCharts(s, jobs)
			row := s.sql("SELECT session, session_name, turn, tool, background, decision, status, length(seqs), queue_ms FROM jobs WHERE id = 'odd'")
			expectEqual(t, "the row of a job that waited", strings.Fields(row), strings.Fields("s-odd odd turn-1 serve 1 allow completed 4 2"))
			must(t, s.shipper.rewindToLoss(t.Context()))
			queries := []string{"SELECT * FROM jobs ORDER BY seq"}
			for text := range asked.Range {
				// Unmerged versions of a row differ between the servers, and Sluice has made the table of migrations.
				if text := text.(string); !strings.Contains(text, "FROM migrations") {
					queries = append(queries, text)
				}
			}
			s.sql("OPTIMIZE TABLE job_versions FINAL")
			s.server.Compare(t, s.database, queries)
			t.Logf("%d queries ran on both engines", len(queries))
		})
	}
}

func checkCharts(s *site, jobs [][]ledger.Event) {
	q, err := ChartQuery{Since: epoch.Add(-time.Minute), Until: epoch.Add(time.Hour)}.Normalise()
	must(s.t, err)
	charts, err := s.Charts(s.t.Context(), q)
	must(s.t, err)

	want, spans := map[string]uint64{}, map[string][]float64{}
	for _, events := range jobs {
		first, last := events[0], events[len(events)-1]
		want[fmt.Sprint("volume ", first.Submitted.Truncate(time.Minute), last.Status)]++
		var waited time.Duration
		if first.Kind == ledger.Held {
			outcome := map[bool]string{true: "rejected", false: "approved"}[last.Status == wire.StatusRejected]
			waited = events[1].Time.Sub(first.Time)
			spans[outcome] = append(spans[outcome], float64(waited.Milliseconds()))
		}
		if want["agent "+first.Agent]++; last.Status == wire.StatusDenied {
			want["rule "+last.Rules[0]]++
		} else if last.Outcome != nil && !last.Background {
			spans[string(last.Tier)] = append(spans[string(last.Tier)], float64((last.Time.Sub(first.Submitted) - waited).Milliseconds()))
		}
	}
	got := map[string]uint64{}
	for _, bucket := range charts.Volume {
		for status, n := range bucket.Jobs {
			got[fmt.Sprint("volume ", bucket.Start, status)] = n
		}
	}
	for _, bar := range charts.Denials {
		got["rule "+bar.Name] = bar.Jobs
	}
	for _, bar := range charts.Agents {
		got["agent "+bar.Name] = bar.Jobs
	}
	maps.DeleteFunc(want, func(key string, n uint64) bool {
		return strings.HasPrefix(key, "agent") && got[key] == 0 && n <= charts.Agents[maxBars-1].Jobs
	})
	if !maps.Equal(got, want) || len(charts.Volume) != 62 {
		s.t.Errorf("%d buckets with\n%v\nwant\n%v", len(charts.Volume), got, want)
	}
	for _, spread := range slices.Concat(charts.Latency, charts.ApprovalWait) {
		all := slices.Sorted(slices.Values(spans[spread.Name]))
		if want := (Spread{spread.Name, uint64(len(all)), all[len(all)/2], all[len(all)*95/100], all[len(all)*99/100]}); spread != want {
			s.t.Errorf("got %+v, want %+v", spread, want)
		}
		delete(spans, spread.Name)
	}
	if len(spans) > 0 {
		s.t.Errorf("the charts lack %v", slices.Collect(maps.Keys(spans)))
	}
}

func TestASearchThatRunsOutOfTimeCanGoOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fill(120)
	var found []string
	pages := 0
	for q := (ledger.Query{Limit: ledger.MaxPage}); pages == 0 || q.Before > 0; pages++ {
		page, err := s.Search(t.Context(), q, 0)
		must(t, err)
		for _, job := range page.Jobs {
			found = append(found, job.ID+" "+string(job.Status))
		}
		if q.Before = page.Next; pages > 100 {
			t.Fatal("the search makes no progress")
		}
	}
	if expectEqual(t, "all jobs", found, s.ids(ledger.Query{})); pages < 2 || len(found) != 120 {
		t.Errorf("%d jobs on %d pages", len(found), pages)
	}
}

func TestAnIDThatIsUsedAgainIsAnotherJob(t *testing.T) {
	t.Parallel()
	for _, s := range []*site{newSite(t), newSite(t).withClickHouse()} {
		old, again := longJob("same"), longJob("same")[:2]
		for i := range again {
			again[i].Submitted, again[i].TraceID = epoch.Add(40*day), "again"
		}
		s.put(old...)
		s.moveAll()
		s.put(again...)
		s.moveAll()
		expectEqual(t, "both", s.ids(ledger.Query{Limit: 1}), []string{"same running", "same completed"})
		if history, err := s.History(t.Context(), old[0].Agent, "same"); err != nil || len(history) != 2 || history[0].TraceID != "again" {
			t.Errorf("the newest job's history is %v, %v", history, err)
		}
		s.expectWhole()
	}
}
