//go:build linux

package fleet

import (
	"os/exec"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/stacktest"
)

const (
	// A service that exits as it starts is started again after restartDelay, at most maxRestarts times.
	restartDelay = 500 * time.Millisecond
	maxRestarts  = 60
)

// Service is a program under a supervisor. It is for one goroutine at a time.
type Service struct {
	Name string
	// Process is the last that Start started.
	*stacktest.Process
	// FailedStarts counts the processes that exited before they were ready.
	FailedStarts int

	t       stacktest.T
	command func() *exec.Cmd
	ready   string
	runs    []*stacktest.Process
}

// Start starts the service, for the first time or again, and waits until it is ready.
func (s *Service) Start() {
	s.t.Helper()
	for range maxRestarts {
		s.Process = stacktest.Launch(s.t, s.command(), "")
		s.runs = append(s.runs, s.Process)
		isReady := func() bool { return strings.Contains(s.Output(), s.ready) }
		stacktest.Eventually(s.t, s.Name+" is ready", func() bool { return s.Exited() || isReady() })
		if isReady() {
			return
		}
		s.FailedStarts++
		time.Sleep(restartDelay)
	}
	s.t.Fatalf("%s does not start:\n%s", s.Name, s.Output())
}

// Log returns what all of the service's processes have printed.
func (s *Service) Log() string {
	var log strings.Builder
	for _, run := range s.runs {
		log.WriteString(run.Output())
	}
	return log.String()
}
