package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/ledger"
)

func (s *site) caughtUp() bool {
	status, err := s.Refresh(s.t.Context())
	must(s.t, err)
	return status.LagEvents == 0 && status.Fault == "" && status.Sealed+1 == status.Last
}

func TestAnOutageLosesNothingAndCountsNothingTwice(t *testing.T) {
	t.Parallel()
	s := newSite(t).on(clickhousetest.Start(t))
	second := s.another(func(*Options) {})
	must(t, errors.Join(s.Start(t.Context()), second.Start(t.Context())))
	s.fill(30)
	eventually(t, "the first jobs are shipped", s.caughtUp)

	s.fill(30)
	s.server.Kill()
	s.fill(30)
	eventually(t, "the lag and the fault show", func() bool {
		status := s.Status()
		return status.LagEvents >= 80 && status.LagSeconds > 0 && strings.Contains(status.Fault, "ClickHouse") && status.Sealed+1 == s.bounds().Last
	})
	if found := s.ids(ledger.Query{}); len(found) != 90 {
		t.Errorf("with ClickHouse down, a search finds %d jobs", len(found))
	}
	must(t, s.server.Restart())
	eventually(t, "shipping has caught up", s.caughtUp)

	s.Close() // the other takes over
	s.fill(10)
	eventually(t, "the second dispatcher has shipped", second.caughtUp)
	s.expectSQL("SELECT count() FROM jobs", 100)
	s.expectSQL("SELECT uniqExact(id) FROM jobs WHERE ended", 100)
	s.expectSQL("SELECT count() FROM records FINAL", int(s.bounds().Last))
	second.expectWhole()
}

func TestABatchThatIsSentAgainCountsOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t).on(clickhousetest.Start(t))
	s.ship()
	s.sql("SYSTEM STOP MERGES")
	jobs := story(s, false)
	s.ship()
	checkCharts(s, jobs) // some have a row from before they ended
	shipped, err := s.cursor(t.Context(), shippedKey)
	must(t, err)
	must(t, s.advance(t.Context(), &shipped, 100)) // as if the answers to the later inserts had been lost
	s.ship()
	if s.sql(fmt.Sprintf("SELECT count() > %d FROM job_versions", len(jobs)*3/2)) != "1" {
		t.Fatal("no row was written twice")
	}
	s.expectSQL("SELECT count() FROM jobs", len(jobs))
	var asked []string
	var mu sync.Mutex
	s.house.observe = func(text sql) {
		mu.Lock()
		defer mu.Unlock()
		if strings.Contains(string(text), "FINAL") {
			asked = append(asked, string(text))
		}
	}
	checkCharts(s, jobs)
	if s.server.Compare(t, s.database, asked); len(asked) == 0 {
		t.Error("the charts did not notice the repeats")
	}
	if found := s.ids(ledger.Query{Limit: 30}); len(found) != len(jobs) {
		t.Errorf("a search finds %d of %d jobs", len(found), len(jobs))
	}
	s.expectWhole()
}

func TestWhatClickHouseLosesIsSentAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t).withClickHouse()
	s.fill(20)
	s.ship()
	for _, loss := range []string{"TRUNCATE TABLE records", "TRUNCATE TABLE job_versions", "DROP DATABASE " + s.database} {
		s.sql(loss)
		s.shipper.ticked = recountTicks - 1
		if s.shipper.tick(t.Context()) != nil { // a connection may have outlived its database
			s.ship()
		}
		s.expectSQL("SELECT count() FROM jobs", 20)
		s.expectSQL("SELECT uniqExact(seq) FROM records", int(s.bounds().Last))
	}

	s.sealAll()
	s.ship()
	s.sql("TRUNCATE TABLE records")
	s.sql("TRUNCATE TABLE job_versions")
	must(t, s.tryMove()) // the last moment at which it can be noticed
	if bounds := s.bounds(); bounds.First != bounds.Last {
		t.Fatalf("the ledger still holds %+v", bounds)
	}
	s.expectSQL("SELECT count() FROM jobs", 20)
}

func TestTheArchiveGoesToAClickHouseThatIsAddedLater(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fill(20)
	s.moveAll()
	s.fill(10)
	s.withClickHouse().ship()
	s.expectSQL("SELECT count() FROM jobs WHERE ended", 30)
	s.moveAll()
	s.expectWhole()
}

func TestADatabaseThatIsNotOursIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t).withClickHouse()
	s.fill(10)
	s.ship()
	other := newSite(t).another(func(o *Options) { o.Config.ClickHouse, o.Installation = s.Config.ClickHouse, "there" })
	other.fill(20)
	if err := other.shipper.tick(t.Context()); err == nil || !strings.Contains(err.Error(), "another ledger") {
		t.Errorf("a second ledger gives %v", err)
	}
	s.expectSQL("SELECT count() FROM jobs", 10)

	s.sql("INSERT INTO migrations VALUES ('999_later.sql')")
	if err := s.house.prepare(t.Context()); !errors.Is(err, ledger.ErrNewer) {
		t.Errorf("a newer schema gives %v", err)
	}
}

func TestAWrongPasswordIsNamedButNotShown(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte("not-the-password\n"), 0o600))
	s := newSite(t).withClickHouse().another(func(o *Options) { o.Config.ClickHouse.PasswordFile = file })
	if err := s.shipper.tick(t.Context()); err == nil || !strings.Contains(err.Error(), "password") || strings.Contains(err.Error(), "not-the") {
		t.Errorf("got %v", err)
	}
}

func TestJunkInTheLedgerIsKeptAndStopsNothing(t *testing.T) {
	t.Parallel()
	for _, s := range []*site{newSite(t), newSite(t).withClickHouse()} {
		for i, junk := range []string{"", "not json\n\xff", `{ "v": 1 }`, `{"step":1,"agent":"b","id":"c"}`, `{"a":"\u0041"}`, "null", `{"step":1,"agent":"a","id":"6"}`} {
			_, err := s.Bus.JS.Publish(t.Context(), ledger.JobSubject("a", fmt.Sprint(i)), []byte(junk))
			must(t, err)
		}
		s.fill(5)
		s.moveAll()
		if found := s.ids(ledger.Query{}); len(found) != 6 {
			t.Errorf("found %v", found)
		}
		s.expectWhole()
	}
}

func TestARecordFromANewerSluiceStopsShipping(t *testing.T) {
	t.Parallel()
	s := newSite(t).withClickHouse()
	event := longJob("new")[0]
	event.Version++
	s.put(event)
	if err := s.shipper.tick(t.Context()); !errors.Is(err, ledger.ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func TestLargeRecordsComeInSmallPages(t *testing.T) {
	t.Parallel()
	s := newSite(t).withClickHouse()
	for i := range 2 {
		events := longJob(fmt.Sprint("large-", i))
		events[0].Intent = strings.Repeat("x", pageBytes*3/4)
		s.put(events...)
	}
	s.moveAll()
	page, err := s.Page(t.Context(), PageQuery{Through: 100})
	if must(t, err); len(page.Lines) != 3 || page.Next != 4 {
		t.Errorf("the first page has %d lines, and the next starts at %d", len(page.Lines), page.Next)
	}
	s.expectSQL("SELECT count() FROM jobs WHERE ended AND length(intent) > 2000000", 2)
}

func TestAPageCanStartAtATime(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fill(60)
	s.moveAll()
	s.fill(60)
	last := s.bounds().Last
	for since, late := range map[time.Time]bool{time.Now().Add(-time.Hour): false, time.Now().Add(time.Hour): true} {
		page, err := s.Page(t.Context(), PageQuery{Through: last, Since: since})
		must(t, err)
		if first := page.Lines[0].Seq; late && first < last-100 || !late && first != 1 {
			t.Errorf("since %v, the page starts at %d of %d", since, first, last)
		}
	}
}
