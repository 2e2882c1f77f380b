//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/audit/audittest"
	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("console", measureConsole)

// quickEnough is the time under which a page meets its target, whatever it took with less history.
const quickEnough = 200 * time.Millisecond

// measureConsole times each page at a tenth of the history and at all of it. The history spans
// 29 days, so that the widest chart covers every job. $CONSOLE_JOBS sets its size.
func measureConsole(b *bench) {
	if !b.has("clickhouse-server") {
		return
	}
	jobs, err := strconv.Atoi(cmp.Or(os.Getenv("CONSOLE_JOBS"), "1000000"))
	stacktest.Must(b, err)
	house, err := clickhousetest.New(stacktest.TempDir(b))
	stacktest.Must(b, err)
	b.Cleanup(house.Kill)
	s := stacktest.Start(b, stacktest.Options{Config: "nats: {sync: false}", Env: []string{"SLUICE_AUDIT_CLICKHOUSE_URL=" + house.URL("sluice")}})
	edit := s.Run("seq 200 > numbers")
	held := s.Submit(wire.Intent{Command: "true", RiskLevel: wire.RiskHigh}).ID()
	s.AwaitStatus(held, wire.StatusAwaitingApproval)
	fetch := logIn(b, s)

	// The filters that match little or nothing are the slow ones, since they must read all of the history.
	paths := []string{
		"/approvals/default/" + held, "/fleet", "/jobs/default/" + edit.ID, "/jobs", "/jobs?status=denied", "/jobs?agent=default",
		"/jobs?status=conflict", "/jobs?rule=halt", "/jobs?command=seq+200", "/jobs?path=numbers", "/jobs?host=absent.example.com",
		"/jobs?session=session-1", "/jobs?trace=" + edit.TraceID, "/charts?since=24h", "/charts?since=7d", "/charts?since=30d",
	}
	stored := 0
	timeAt := func(history int) (medians []time.Duration) {
		b.note(fmt.Sprintf("storing and shipping up to job %d", history), timed(func() {
			conn := s.Conn(keyring.Services, keyring.Dispatcher)
			stacktest.Must(b, audittest.Fill(context.Background(), conn, stored, history, time.Now().Add(-29*24*time.Hour), time.Now()))
			for last := uint64(0); ; time.Sleep(2 * time.Second) {
				status := s.Call(ops.AuditStatus, ops.None{})
				if status.Fault != "" {
					b.Fatalf("%s", status.Fault)
				}
				if status.LagEvents == 0 && status.Last == last && last > uint64(history) {
					break
				}
				last = status.Last
			}
		}))
		stored = history
		for _, path := range paths {
			medians = append(medians, race(3, 0, func() { fetch(path) })[0].median())
		}
		return medians
	}
	tenth, all := timeAt(jobs/10), timeAt(jobs)
	for i, path := range paths {
		what := strings.NewReplacer(held, "ID", edit.ID, "ID", edit.TraceID, "ID").Replace(path)
		b.compare(what, all[i], "at a tenth of the history", tenth[i], "under "+quickEnough.String()+" or at most", 2, all[i] < quickEnough || all[i] <= 2*tenth[i])
	}
}

// logIn returns a function that reads a whole page, which must not be an error or half a search.
func logIn(b *bench, s *stacktest.Stack) func(path string) {
	jar, err := cookiejar.New(nil)
	stacktest.Must(b, err)
	browser, login := http.Client{Jar: jar}, s.Call(ops.Login, ops.None{})
	base, _, _ := strings.Cut(login.URL, "/login")
	read := func(response *http.Response, err error) {
		stacktest.Must(b, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		if text := string(page); err != nil || response.StatusCode != http.StatusOK || strings.Contains(text, "did not answer") || strings.Contains(text, "stopped early") {
			b.Fatalf("%s: %s, %v: %s", response.Request.URL, response.Status, err, page)
		}
	}
	read(browser.PostForm(base+"/login", url.Values{"code": {login.Code}}))
	return func(path string) { read(browser.Get(base + path)) }
}
