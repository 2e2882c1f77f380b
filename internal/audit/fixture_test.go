package audit

import (
	"context"
	"encoding/json/v2"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/audit/audittest"
	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/testenv"
	"github.com/sluice/sluice/internal/yamlfile"
)

// epoch is when made-up jobs begin: shortly before a month ends, so that they span two partitions.
var epoch = time.Date(2026, 10, 31, 23, 0, 0, 0, time.UTC)

var stopShared = func() {}

var sharedServer = sync.OnceValues(func() (*clickhousetest.Server, error) {
	dir, err := os.MkdirTemp("", "clickhouse-")
	if err != nil {
		return nil, err
	}
	s, err := clickhousetest.New(dir)
	stopShared = func() {
		if s != nil && err == nil {
			s.Kill()
		}
		os.RemoveAll(dir)
	}
	return s, err
})

func TestMain(m *testing.M) {
	m.Run()
	stopShared()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is a NATS server and an Auditor whose chores the test does one by one.
type site struct {
	*Auditor
	t        *testing.T
	server   *clickhousetest.Server
	database string
	shipper  *shipper
	// intake stands for the agents' streams.
	intake map[string]bool
	jobs   int
}

func newSite(t *testing.T) *site {
	t.Helper()
	conn := startNATS(t, &server.Options{DontListen: true})
	b, err := bus.Open(t.Context(), conn, 1)
	must(t, err)
	return siteOn(t, b)
}

func startNATS(t *testing.T, options *server.Options) *nats.Conn {
	t.Helper()
	options.JetStream, options.StoreDir, options.NoSigs, options.MaxPayload = true, t.TempDir(), true, 8<<20
	nat, err := server.NewServer(options)
	must(t, err)
	nat.Start()
	t.Cleanup(func() { nat.Shutdown(); nat.WaitForShutdown() })
	if !nat.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(nat), nats.Timeout(time.Minute))
	must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func siteOn(t *testing.T, b *bus.Bus) *site {
	t.Helper()
	s := &site{t: t, intake: map[string]bool{}}
	s.use(Options{
		Config: config.Audit{Keep: yamlfile.Duration(time.Hour), MaxSize: yamlfile.GiB}, State: t.TempDir(), Installation: "here",
		Bus: b, Log: slog.New(slog.NewTextHandler(t.Output(), nil)), Tick: 50 * time.Millisecond,
		OpenJobs: func(context.Context) (map[string]bool, error) { return s.intake, nil },
	})
	return s
}

func (s *site) use(o Options) {
	s.t.Helper()
	a, err := New(o)
	must(s.t, err)
	s.t.Cleanup(a.Close)
	s.Auditor, s.shipper = a, &shipper{Auditor: a, open: map[string]*row{}}
}

// another returns a second dispatcher's view of the site.
func (s *site) another(change func(*Options)) *site {
	other, o := *s, s.Options
	change(&o)
	other.use(o)
	return &other
}

// withClickHouse adds a new database on the shared server.
func (s *site) withClickHouse() *site {
	s.t.Helper()
	testenv.Need(s.t, "clickhouse-server")
	shared, err := sharedServer()
	must(s.t, err)
	return s.on(shared)
}

func (s *site) on(server *clickhousetest.Server) *site {
	s.server, s.database = server, clickhousetest.NewDatabase()
	o := s.Options
	o.Config.ClickHouse.URL = server.URL(s.database)
	s.use(o)
	return s
}

// fill adds jobs, three seconds apart.
func (s *site) fill(n int) {
	s.t.Helper()
	at := func(n int) time.Time { return epoch.Add(time.Duration(n) * 3 * time.Second) }
	must(s.t, audittest.Fill(s.t.Context(), s.Bus.Conn, s.jobs, s.jobs+n, at(s.jobs), at(s.jobs+n)))
	s.jobs += n
}

func madeUp(n int) []ledger.Event { return audittest.Job(n, epoch.Add(time.Duration(n)*3*time.Second)) }

// longJob returns the events of a job that runs, under an id of its own.
func longJob(id string) []ledger.Event {
	for n := 0; ; n++ {
		if events := madeUp(n); len(events) == 3 {
			for i := range events {
				events[i].ID = id
			}
			return events
		}
	}
}

func (s *site) put(events ...ledger.Event) {
	s.t.Helper()
	for _, event := range events {
		data, err := json.Marshal(event)
		must(s.t, err)
		_, err = s.Bus.JS.Publish(s.t.Context(), ledger.JobSubject(event.Agent, event.ID), data)
		must(s.t, err)
	}
}

func (s *site) sealAll() Seal {
	s.t.Helper()
	seal, err := s.Seal(s.t.Context())
	must(s.t, err)
	return seal
}

func (s *site) ship() {
	s.t.Helper()
	if s.house != nil {
		for range patienceTicks + 1 {
			must(s.t, s.shipper.tick(s.t.Context()))
		}
	}
}

// moveAll moves everything so far out of the ledger, as the passing of audit.keep would.
func (s *site) moveAll() {
	s.t.Helper()
	s.sealAll()
	s.ship()
	must(s.t, s.tryMove())
}

func (s *site) tryMove() error {
	keep := s.Config.Keep
	defer func() { s.Config.Keep = keep }()
	s.Config.Keep = yamlfile.Duration(-time.Minute)
	return s.move(s.t.Context())
}

func (s *site) bounds() ledger.Bounds {
	s.t.Helper()
	bounds, err := s.ledger.Bounds(s.t.Context())
	must(s.t, err)
	return bounds
}

func (s *site) sql(text string) string {
	s.t.Helper()
	answer, err := s.server.Query(s.database, text)
	must(s.t, err)
	return answer
}

func (s *site) expectSQL(text string, want int) {
	s.t.Helper()
	if got := s.sql(text); got != strconv.Itoa(want) {
		s.t.Fatalf("%s gives %s, want %d", text, got, want)
	}
}

// export seals the record and returns it, with what the dispatcher found wrong on the way.
func (s *site) export() (lines []Line, found []Problem, seal Seal) {
	s.t.Helper()
	seal = s.sealAll()
	for from := uint64(1); from <= seal.Checkpoint; {
		page, err := s.Page(s.t.Context(), PageQuery{From: from, Through: seal.Checkpoint, Check: true})
		must(s.t, err)
		lines, found, from = append(lines, page.Lines...), append(found, page.Problems...), page.Next
	}
	return lines, found, seal
}

func (s *site) verify() Verdict {
	s.t.Helper()
	lines, found, seal := s.export()
	v, err := NewVerifier(seal.Keys, 1, "")
	must(s.t, err)
	v.Note(found...)
	for _, line := range lines {
		v.Add(line.Record())
	}
	return v.Finish(seal.Through)
}

func (s *site) expectWhole() {
	s.t.Helper()
	if v := s.verify(); len(v.Problems) > 0 || v.Records != s.bounds().Last-1 {
		s.t.Fatalf("of %d records: %+v", s.bounds().Last, v)
	}
}

// ids returns every job that matches, page by page.
func (s *site) ids(q ledger.Query) (ids []string) {
	s.t.Helper()
	q, err := q.Normalise()
	must(s.t, err)
	for {
		page, err := s.Search(s.t.Context(), q, time.Minute)
		must(s.t, err)
		for _, job := range page.Jobs {
			ids = append(ids, job.ID+" "+string(job.Status))
		}
		if q.Before = page.Next; page.Next == 0 {
			return ids
		}
	}
}

func expectEqual[T comparable](t testing.TB, what any, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%+v:\n got %d: %.600v\nwant %d: %.600v", what, len(got), got[:min(len(got), 12)], len(want), want[:min(len(want), 12)])
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(40 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
