package config

import (
	"strings"
	"testing"
	"time"
)

func TestJobsStayInTheLedgerAsLongAsTheyCanBeUndone(t *testing.T) {
	for text, days := range map[string]time.Duration{"": 30, "undo: {max_age: 90d}": 90, "audit: {keep: 7d}": 7} {
		c, err := load(t, text)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, c.Audit.Keep.Std(), days*24*time.Hour)
	}
}

func TestBadAuditSettings(t *testing.T) {
	for text, want := range map[string]string{
		"keep: 1d":                       "at least undo.max_age",
		"max_size: 10":                   "at least 4KiB",
		"clickhouse: {password_file: p}": "needs audit.clickhouse.url",
		"clickhouse: {url: 'http://localhost:8123/sluice'}":              "clickhouse://",
		"clickhouse: {url: 'clickhouse://localhost:9000'}":               "database's name",
		"clickhouse: {url: 'clickhouse://localhost/a`b'}":                "database's name",
		"clickhouse: {url: 'clickhouse://u:hunter2@localhost/a'}":        "password_file",
		"clickhouse: {url: 'clickhouse://localhost/a?password=hunter2'}": "password_file",
		"clickhouse: {url: 'clickhouse://localhost/a?database=b'}":       "database's name",
	} {
		if _, err := load(t, "audit:\n  "+text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
