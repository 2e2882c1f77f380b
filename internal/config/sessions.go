package config

import (
	"time"

	"github.com/sluice/sluice/internal/yamlfile"
)

// Sessions bounds how long sessions and their background jobs last.
type Sessions struct {
	// A session is archived after Idle, and removed once it has been archived for Retention.
	Idle, Retention    yamlfile.Duration
	BackgroundLifetime yamlfile.Duration `yaml:"background_lifetime"`
}

func defaultSessions() Sessions {
	return Sessions{
		Idle: yamlfile.Duration(30 * time.Minute), Retention: yamlfile.Duration(30 * 24 * time.Hour),
		BackgroundLifetime: yamlfile.Duration(time.Hour),
	}
}

func (l *loader) validateSessions(s Sessions) {
	atLeast(l, "sessions.idle", s.Idle, yamlfile.Duration(time.Second))
	atLeast(l, "sessions.retention", s.Retention, yamlfile.Duration(time.Second))
	atLeast(l, "sessions.background_lifetime", s.BackgroundLifetime, yamlfile.Duration(time.Second))
	atMost(l, "sessions.background_lifetime", s.BackgroundLifetime, yamlfile.Duration(24*time.Hour))
}
