package config

import (
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// Audit says how long the record stays in the ledger, where it goes then, and who signs it.
type Audit struct {
	Keep    yamlfile.Duration
	MaxSize yamlfile.Size `yaml:"max_size"`
	// Archive and KeyFile are in the state folder unless they are set.
	Archive     string
	KeyFile     string     `yaml:"key_file"`
	TrustedKeys []string   `yaml:"trusted_keys"`
	ClickHouse  ClickHouse `yaml:"clickhouse"`
}

// ClickHouse is the audit database. Without a URL there is none.
type ClickHouse struct {
	URL          string
	PasswordFile string `yaml:"password_file"`
}

func defaultAudit() Audit {
	return Audit{Keep: yamlfile.Duration(30 * 24 * time.Hour), MaxSize: 10 * yamlfile.GiB}
}

func (l *loader) completeAudit() {
	a := &l.config.Audit
	for key, path := range map[string]*string{
		"audit.archive": &a.Archive, "audit.key_file": &a.KeyFile, "audit.clickhouse.password_file": &a.ClickHouse.PasswordFile,
	} {
		if *path != "" {
			l.resolvePath(key, path)
		}
	}
	atLeast(l, "audit.max_size", a.MaxSize, 4*yamlfile.KiB)
	if undo := l.config.Undo.MaxAge; a.Keep < undo && l.isSet("audit.keep") {
		l.fail("audit.keep", "must be at least undo.max_age, which is %v, since undo finds its job in the ledger", undo)
	} else {
		a.Keep = max(a.Keep, undo)
	}
	const key = "audit.clickhouse.url"
	if a.ClickHouse.URL == "" {
		if a.ClickHouse.PasswordFile != "" {
			l.fail("audit.clickhouse.password_file", "needs %s as well", key)
		}
		return
	}
	l.validateURL(key, a.ClickHouse.URL, "clickhouse")
	if parsed, err := url.Parse(a.ClickHouse.URL); err == nil {
		if _, has := parsed.User.Password(); has || parsed.Query().Has("password") {
			l.fail(key, "put the password in a file, and name that in audit.clickhouse.password_file")
		}
		if database := strings.TrimPrefix(parsed.Path, "/"); !wire.ValidName(database) || parsed.Query().Has("database") {
			l.fail(key, "expected a database's name after the host, as in clickhouse://localhost:9000/sluice")
		}
	}
}
