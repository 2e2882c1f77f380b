package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
	schema "github.com/sluice/sluice/schemas/clickhouse"
)

const (
	dialTimeout  = 3 * time.Second
	queryTimeout = 15 * time.Second
	scanRecords  = 2048
	// Within a block of this many seqs, toUInt16 tells them apart, and counting them is cheap.
	seqBlock = 1 << 16
	// codeUnknownDatabase is ClickHouse's UNKNOWN_DATABASE.
	codeUnknownDatabase = 81
)

// house is the audit database. Its SQL runs unchanged on ClickHouse 18.16 and on current releases.
type house struct {
	conn         clickhouse.Conn
	options      clickhouse.Options
	installation string
	// ready is set while the tables are known to exist and to be this installation's.
	ready atomic.Bool
	// observe, if set, is shown each query.
	observe func(sql)
}

// openHouse does not connect, so that a dispatcher starts while ClickHouse is down.
func openHouse(c config.ClickHouse, installation string) (*house, error) {
	options, err := clickhouse.ParseDSN(c.URL)
	if err != nil {
		return nil, fmt.Errorf("audit.clickhouse.url: %w", err)
	}
	if c.PasswordFile != "" {
		if options.Auth.Password, err = readSecret(c.PasswordFile); err != nil {
			return nil, fmt.Errorf("audit.clickhouse.password_file: %w", err)
		}
	}
	if options.DialTimeout == 0 {
		options.DialTimeout = dialTimeout
	}
	h := &house{options: *options, installation: installation}
	h.conn, err = clickhouse.Open(options)
	return h, err
}

// prepare creates the database, applies the migrations that it lacks, and claims it.
func (h *house) prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := h.migrate(ctx)
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok && refusal.Code == codeUnknownDatabase {
		if err = h.createDatabase(ctx); err == nil {
			err = h.migrate(ctx)
		}
	}
	if err == nil {
		err = h.claim(ctx)
	}
	if err != nil {
		return fmt.Errorf("prepare ClickHouse: %w", err)
	}
	return nil
}

func (h *house) createDatabase(ctx context.Context) error {
	options := h.options
	options.Auth.Database = "system"
	conn, err := clickhouse.Open(&options)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Exec(ctx, "CREATE DATABASE IF NOT EXISTS `"+h.options.Auth.Database+"`")
}

func (h *house) migrate(ctx context.Context) error {
	if err := h.conn.Exec(ctx, "CREATE TABLE IF NOT EXISTS migrations (name String) ENGINE = ReplacingMergeTree ORDER BY name"); err != nil {
		return err
	}
	applied, err := h.column(ctx, "SELECT DISTINCT name FROM migrations ORDER BY name")
	if err != nil {
		return err
	}
	names, _ := fs.Glob(schema.Migrations, "*.sql") // the pattern is sound
	for _, name := range applied {
		if !slices.Contains(names, name) {
			return fmt.Errorf("the database has the migration %.100q: %w", name, ledger.ErrNewer)
		}
	}
	for _, name := range names {
		if slices.Contains(applied, name) {
			continue
		}
		for _, statement := range schema.Statements(name) {
			if err := h.conn.Exec(ctx, statement); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		if err := h.insert(ctx, "migrations (name)", 1, func(int) []any { return into(name) }); err != nil {
			return err
		}
	}
	return nil
}

// claim keeps two ledgers, whose seqs would collide, out of one database.
func (h *house) claim(ctx context.Context) error {
	for {
		owners, err := h.column(ctx, "SELECT DISTINCT installation FROM source ORDER BY installation")
		switch {
		case err != nil || slices.Equal(owners, []string{h.installation}):
			return err
		case len(owners) > 0:
			return fmt.Errorf("the database %s holds the record of another ledger; name a new database in audit.clickhouse.url", h.options.Auth.Database)
		}
		if err := h.insert(ctx, "source (installation)", 1, func(int) []any { return into(h.installation) }); err != nil {
			return err
		}
	}
}

func (h *house) insert(ctx context.Context, tableAndColumns sql, count int, values func(int) []any) error {
	if count == 0 {
		return nil
	}
	batch, err := h.conn.PrepareBatch(ctx, "INSERT INTO "+string(tableAndColumns))
	if err != nil {
		return err
	}
	defer batch.Close()
	for i := range count {
		if err := batch.Append(values(i)...); err != nil {
			return err
		}
	}
	return batch.Send()
}

// query scans each row of an answer into columns, then calls visit.
func (h *house) query(ctx context.Context, text sql, columns []any, visit func() error) error {
	if h.observe != nil {
		h.observe(text)
	}
	rows, err := h.conn.Query(ctx, string(text))
	if err != nil {
		return fmt.Errorf("ask ClickHouse: %w", err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Errorf("ask ClickHouse: %w", err)
	}
	return nil
}

func (h *house) column(ctx context.Context, text sql) (values []string, err error) {
	var value string
	err = h.query(ctx, text, into(&value), func() error {
		values = append(values, value)
		return nil
	})
	return values, err
}

// ensure is for readers, who may come before the shipper has prepared the database.
func (h *house) ensure(ctx context.Context) error {
	if h.ready.Load() {
		return nil
	}
	return h.prepare(ctx)
}

// records visits those that meet a condition, in order, and a repeated insert only once.
func (h *house) records(ctx context.Context, where sql, visit func(ledger.Record) error) error {
	var r, previous ledger.Record
	var data string
	text := bind("SELECT seq, time, subject, data FROM records WHERE ? ORDER BY seq, time, subject, data", where)
	return h.query(ctx, text, into(&r.Seq, &r.Time, &r.Subject, &data), func() error {
		r.Time, r.Subject, r.Data = r.Time.UTC(), strings.ToValidUTF8(r.Subject, "\ufffd"), []byte(data)
		if sameRecord(r, previous) {
			return nil
		}
		previous = r
		return visit(r)
	})
}

func sameRecord(a, b ledger.Record) bool {
	return a.Seq == b.Seq && a.Time.Equal(b.Time) && a.Subject == b.Subject && bytes.Equal(a.Data, b.Data)
}

func (h *house) scan(ctx context.Context, s span, visit func(ledger.Record) error) error {
	if err := h.ensure(ctx); err != nil {
		return err
	}
	within := bind("seq BETWEEN ? AND ?", s.from, s.through)
	if agent, id, isJob := (ledger.Record{Subject: s.subject}).Job(); isJob {
		var seqs, all []uint64
		text := bind("SELECT seqs FROM job_versions PREWHERE id = ? WHERE agent = ? ORDER BY last_seq", id, agent)
		err := h.query(ctx, text, into(&seqs), func() error {
			all = append(all, seqs...)
			return nil
		})
		if err != nil || len(all) == 0 {
			return err
		}
		return h.records(ctx, bind("? AND seq IN (?) AND subject = ?", within, all, s.subject), visit)
	}
	if s.subject != ledger.AnySubject {
		return h.records(ctx, bind("? AND step = 0 AND subject = ?", within, s.subject), visit)
	}
	// The server sorts each answer in memory.
	for from := s.from; from <= s.through; from += scanRecords {
		if err := h.records(ctx, bind("seq BETWEEN ? AND ?", from, min(from+scanRecords-1, s.through)), visit); err != nil {
			return err
		}
	}
	return nil
}
