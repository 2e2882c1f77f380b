package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/yamlfile"
)

func (s *site) held() uint64 {
	s.t.Helper()
	stream, err := s.Bus.JS.Stream(s.t.Context(), "SLUICE_LEDGER")
	must(s.t, err)
	return stream.CachedInfo().State.Msgs
}

func TestYoungUnsealedAndUnshippedRecordsStay(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fill(20)
	stays := func(why string) {
		t.Helper()
		if s.held() != s.bounds().Last {
			t.Fatalf("records that are %s have left the ledger", why)
		}
	}
	must(t, s.tryMove())
	stays("not sealed")
	s.sealAll()
	must(t, s.move(t.Context()))
	stays("younger than audit.keep")

	s.on(clickhousetest.Start(t))
	must(t, s.tryMove())
	stays("not shipped")
	s.ship()
	s.server.Kill()
	if s.tryMove() == nil {
		t.Error("moving to a ClickHouse that is down works")
	}
	stays("not confirmed")
}

func TestRecordsStayIfTheArchiveCannotBeWritten(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	s := newSite(t).another(func(o *Options) { o.Config.Archive = file })
	s.fill(20)
	s.sealAll()
	if err := s.tryMove(); err == nil || s.held() != s.bounds().Last {
		t.Errorf("got %v, and %d records are left", err, s.held())
	}
}

func TestOpenJobsStayAndHoldNothingElseBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	stuck, unacknowledged := longJob("stuck"), longJob("unacknowledged")
	s.intake[ledger.JobSubject(stuck[0].Agent, "unacknowledged")] = true
	s.fill(20)
	s.put(stuck[:2]...)
	s.put(unacknowledged...)
	for range 2 {
		s.fill(20)
		s.moveAll()
		if want := uint64(2 + 3 + 1); s.held() != want { // with the last checkpoint
			t.Fatalf("the ledger holds %d records, want %d", s.held(), want)
		}
	}

	last, err := s.ledger.Last(t.Context(), stuck[0].Agent, "stuck")
	must(t, err)
	ended := last.Enter(ledger.Ended, "cancelled", "")
	must(t, s.ledger.Append(t.Context(), &ended))
	clear(s.intake)
	must(t, s.move(t.Context()))
	if state, err := s.ledger.Last(t.Context(), stuck[0].Agent, "stuck"); err != nil || state.Status != "cancelled" || s.held() != 2 {
		t.Errorf("a job that has just ended is %q (%v), among %d records", state.Status, err, s.held())
	}
	if history, err := s.History(t.Context(), stuck[0].Agent, "stuck"); err != nil || len(history) != 3 {
		t.Errorf("its history has %d events (%v)", len(history), err)
	}
	s.expectWhole()
}

func TestACrashWhileMovingLeavesEachRecordOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.fill(20)
	seal := s.sealAll()
	b, err := s.read(t.Context(), records(1, seal.Through-10), batchBytes)
	must(t, err)
	must(t, s.archive.write(b.first, b.last, b.records)) // and the cursor was never advanced
	s.fill(20)
	s.moveAll()
	if segments, _ := s.archive.segments(); len(segments) != 2 || len(s.ids(ledger.Query{})) != 40 {
		t.Errorf("%d jobs in %v", len(s.ids(ledger.Query{})), segments)
	}
	s.expectWhole()
}

func TestMoreThanOneBatchIsSealedAndMoved(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for i := range batchRecords + 100 { // each on its own subject, which fills the index of a file
		must(t, s.Bus.Conn.Publish(fmt.Sprint("sluice.ledger.other.", i), []byte("{}")))
	}
	s.fill(1)
	s.moveAll()
	if segments, _ := s.archive.segments(); len(segments) != 2 || s.held() > 2 {
		t.Errorf("the ledger holds %d records, and the archive %v", s.held(), segments)
	}
	if v := s.verify(); len(v.Problems) > 0 || v.Records < batchRecords+100 {
		t.Errorf("%+v", v)
	}
}

func TestOnlyOneFolderIsTheArchive(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	other := s.another(func(o *Options) { o.State = t.TempDir() })
	s.fill(10)
	s.moveAll()
	s.fill(10)
	s.sealAll()
	err := other.tryMove()
	if !errors.Is(err, ErrElsewhere) || !strings.Contains(err.Error(), s.archive.id()) {
		t.Errorf("moving to another folder gives %v", err)
	}
	if _, err := other.Search(t.Context(), ledger.Query{Limit: 20, Rule: "none"}, stepTimeout); !errors.Is(err, ErrElsewhere) {
		t.Errorf("a search without the archive gives %v", err)
	}
	must(t, s.tryMove())
	s.expectWhole()
}

func TestReadersMissNothingWhileRecordsMove(t *testing.T) {
	t.Parallel()
	for _, s := range []*site{newSite(t), newSite(t).withClickHouse()} {
		mover := s.another(func(o *Options) { o.Config.Keep = yamlfile.Duration(-time.Minute) })
		must(t, mover.Start(t.Context()))
		for round := 0; round < 6 || s.bounds().First == 1; round++ {
			s.fill(3)
			for _, reader := range []*site{s, mover} {
				if v, found := reader.verify(), reader.ids(ledger.Query{Limit: 12}); len(v.Problems) > 0 || len(found) != s.jobs {
					t.Fatalf("%d of %d jobs are found; %v", len(found), s.jobs, v.Problems)
				}
			}
		}
		mover.Close()
	}
}
