package operations

import (
	"encoding/json/v2"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/audit/audittest"
	"github.com/sluice/sluice/internal/audit/clickhousetest"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
)

type dashboard struct {
	Panels []struct {
		Title      string
		Datasource struct{ UID, Type string }
		Targets    []struct{ Expr, RawSQL string }
	}
}

const database = "sluice"

func checkEveryDashboardQueryHasAnAnswer(t *testing.T, s *stacktest.Stack, house *clickhousetest.Server, p prometheus) {
	const jobs = 150
	now := time.Now()
	stacktest.Must(t, audittest.Fill(s.Context(), s.Conn(keyring.Services, keyring.Dispatcher), 0, jobs, now.Add(-3*time.Hour), now.Add(-2*time.Hour)))
	stacktest.Eventually(t, "ClickHouse has the jobs", func() bool {
		time.Sleep(100 * time.Millisecond)
		count, _ := house.Query(database, "SELECT count() FROM jobs WHERE ended = 1") // the tables may not exist yet
		return count == fmt.Sprint(jobs)
	})
	stacktest.Eventually(t, "Prometheus has seen a job end", func() bool {
		s.Run("true")
		time.Sleep(500 * time.Millisecond)
		return len(p.query(t, "rate(sluice_jobs_total[1m]) > 0")) > 0
	})

	span := fmt.Sprintf("submitted >= toDateTime(%d) AND submitted <= toDateTime(%d)", now.Add(-4*time.Hour).Unix(), now.Add(-time.Hour).Unix())
	macros := strings.NewReplacer("$__timeFilter(submitted)", span, "$__interval_s", "600", "$__rate_interval", "5m")
	sources := readDoc(t, "deploy/grafana/provisioning/datasources/sluice.yaml")
	files, err := filepath.Glob(filepath.Join(stacktest.Root(t), "deploy/grafana/dashboards/*.json"))
	stacktest.Must(t, err)
	var statements []string
	for _, file := range files {
		var board dashboard
		stacktest.Must(t, json.Unmarshal([]byte(readDoc(t, "deploy/grafana/dashboards/"+filepath.Base(file))), &board, json.MatchCaseInsensitiveNames(true)))
		for _, panel := range board.Panels {
			if source := panel.Datasource; !strings.Contains(sources, "uid: "+source.UID+"\n    type: "+source.Type+"\n") || len(panel.Targets) == 0 {
				t.Errorf("%s has no query, or its data source %v is not provisioned", panel.Title, source)
			}
			for _, target := range panel.Targets {
				if panel.Datasource.Type == "prometheus" {
					if len(p.query(t, macros.Replace(target.Expr))) == 0 {
						t.Errorf("%s: %s has no series", panel.Title, target.Expr)
					}
					continue
				}
				statement := macros.Replace(target.RawSQL)
				statements = append(statements, statement)
				if rows, err := house.Query(database, statement); err != nil || rows == "" || strings.HasPrefix(rows, "0\t") {
					t.Errorf("%s: %q, %v", panel.Title, rows, err)
				}
			}
		}
	}
	if len(statements) == 0 {
		t.Fatal("no dashboard reads ClickHouse")
	}
	house.Compare(t, database, statements)
}
