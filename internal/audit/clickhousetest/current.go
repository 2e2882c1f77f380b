package clickhousetest

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testenv"
	schema "github.com/sluice/sluice/schemas/clickhouse"
)

// Current applies the migrations on a current ClickHouse engine, copies a database's rows there, and
// returns that engine's answers to the queries, as [Server.Query] would.
func (s *Server) Current(t testing.TB, database string, queries []string) []string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	testenv.Need(t, "node")
	module, err := exec.Command("go", "env", "GOMOD").Output()
	must(err)
	checks := filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), "checks")
	if _, err := os.Stat(filepath.Join(checks, "node_modules", "chdb")); err != nil {
		testenv.Unavailable(t, "chdb is not installed; run `npm --prefix checks ci`")
	}

	var statements []string
	names, _ := fs.Glob(schema.Migrations, "*.sql") // the pattern is sound
	for range 2 {                                   // they must be safe to repeat
		for _, name := range names {
			statements = append(statements, schema.Statements(name)...)
		}
	}
	for _, table := range []string{"records", "job_versions", "source"} {
		rows, err := s.Query(database, "SELECT * FROM "+table+" FORMAT TabSeparated")
		file := filepath.Join(t.TempDir(), table+".tsv")
		must(err)
		must(os.WriteFile(file, []byte(rows+"\n"), 0o600))
		statements = append(statements, fmt.Sprintf("INSERT INTO %s FROM INFILE '%s' FORMAT TabSeparated", table, file))
	}
	input, err := json.Marshal(append(statements, queries...))
	must(err)

	var failure bytes.Buffer
	cmd := exec.Command("node", filepath.Join(checks, "clickhouse.ts"))
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &failure
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &failure)
	}
	var answers []string
	must(json.Unmarshal(output, &answers))
	return answers[len(statements):]
}

// Compare requires a current ClickHouse engine to give this server's answers. Each query must order its rows.
func (s *Server) Compare(t testing.TB, database string, queries []string) {
	t.Helper()
	for i, current := range s.Current(t, database, queries) {
		if old, err := s.Query(database, queries[i]); err != nil || old != current {
			t.Errorf("%.1000s\nthis server answers (%v):\n%.1000s\na current engine answers:\n%.1000s", queries[i], err, old, current)
		}
	}
}
