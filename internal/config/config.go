// Package config reads the one YAML file that sluice, the dispatcher and the worker share.
package config

import (
	"log/slog"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// MaxResultLimit keeps a result within one NATS message, however its text is escaped.
const MaxResultLimit = 64 * yamlfile.KiB

// Config is described key by key in docs/configuration.md. After [Load], its paths are absolute.
type Config struct {
	// Path is the file that was read, if any.
	Path       string `yaml:"-"`
	State      string
	Listen     string
	NATS       NATS
	Policy     string
	Tools      []string
	Log        Log
	HTTP       HTTP
	Tracing    Tracing
	Dispatcher Dispatcher
	Sessions   Sessions
	Worker     Worker
	Egress     Egress
	Host       Host
	Docker     Docker
	Output     Output
	Secrets    Secrets
	Chat       Chat
	Undo       Undo
	Audit      Audit
	Profiles   map[string]Profile
}

// NATS says how to reach the server and how it stores streams.
type NATS struct {
	URL string
	// Context is a NATS CLI context: a JSON file with url, user and password.
	Context string
	// Credentials is a .creds file.
	Credentials   string
	CA, Cert, Key string
	Replicas      int
	Sync          bool
}

// Log sets the services' own logs.
type Log struct {
	Level slog.Level
	// Format is "json" or "text".
	Format string
}

// Dispatcher bounds how long and how many jobs wait.
type Dispatcher struct {
	QueueTimeout    yamlfile.Duration `yaml:"queue_timeout"`
	ApprovalTimeout yamlfile.Duration `yaml:"approval_timeout"`
	Backlog         int
	Webhook         Webhook
}

// Webhook is told of jobs that await approval.
type Webhook struct {
	URL        string
	SecretFile string `yaml:"secret_file"`
}

// Worker says which jobs a worker takes, and how many.
type Worker struct {
	Name         string
	Pools        []string
	Slots        int
	Warm         int
	Tiers        []wire.Tier
	DrainTimeout yamlfile.Duration `yaml:"drain_timeout"`
	Workspaces   []Workspace
}

// Workspace is a named folder that a worker serves.
type Workspace struct {
	Name, Path string
	Agents     []string
}

// Output bounds what is kept of a command's output.
type Output struct {
	// LiveLimit covers both streams together.
	LiveLimit yamlfile.Size `yaml:"live_limit"`
	// ResultLimit covers each stream.
	ResultLimit yamlfile.Size `yaml:"result_limit"`
}

// Secrets names the variables and files whose values are redacted.
type Secrets struct {
	Env   []string
	Files []string
}

// Undo bounds the undo records.
type Undo struct {
	MaxAge  yamlfile.Duration `yaml:"max_age"`
	MaxSize yamlfile.Size     `yaml:"max_size"`
}

func defaults() *Config {
	host, _ := os.Hostname() // workerName copes without one
	return &Config{
		Listen: "127.0.0.1:0",
		NATS:   NATS{Replicas: 1, Sync: true},
		Log:    Log{Level: slog.LevelInfo, Format: "json"},
		HTTP:   defaultHTTP(),
		Dispatcher: Dispatcher{
			QueueTimeout:    yamlfile.Duration(time.Hour),
			ApprovalTimeout: yamlfile.Duration(time.Hour),
			Backlog:         10000,
		},
		Worker: Worker{
			Name:         workerName(host),
			Slots:        max(4, 2*runtime.GOMAXPROCS(0)),
			Warm:         4,
			Tiers:        []wire.Tier{wire.TierLow, wire.TierMedium, wire.TierHigh},
			DrainTimeout: yamlfile.Duration(time.Minute),
		},
		Output:   Output{LiveLimit: 16 * yamlfile.MiB, ResultLimit: 32 * yamlfile.KiB},
		Undo:     Undo{MaxAge: yamlfile.Duration(7 * 24 * time.Hour), MaxSize: 5 * yamlfile.GiB},
		Audit:    defaultAudit(),
		Sessions: defaultSessions(),
		Chat:     defaultChat(),
		Profiles: builtinProfiles(),
	}
}

// workerName makes a host name fit [wire.ValidName].
func workerName(host string) string {
	if host == "" {
		return "worker"
	}
	name := strings.Map(func(r rune) rune {
		if wire.ValidName(string(r)) {
			return r
		}
		return '-'
	}, host)
	return name[:min(len(name), wire.MaxNameLength)]
}
