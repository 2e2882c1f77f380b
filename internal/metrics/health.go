package metrics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const checkTimeout = 2 * time.Second

// Check returns why a part is unwell, or nil.
type Check func(context.Context) error

// Starting stands in for the check of a part that is not there yet.
func Starting(context.Context) error { return errors.New("starting") }

// Probe answers 200 while all of its checks pass, and otherwise 503 with the reasons.
type Probe struct {
	mu     sync.Mutex
	checks map[string]Check
}

// Set adds or replaces a check.
func (p *Probe) Set(name string, check Check) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.checks == nil {
		p.checks = map[string]Check{}
	}
	p.checks[name] = check
}

func (p *Probe) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), checkTimeout)
	defer cancel()
	p.mu.Lock()
	checks := maps.Clone(p.checks)
	p.mu.Unlock()
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if err := checks[name](ctx); err != nil {
			faults = append(faults, name+": "+err.Error())
		}
	}
	if len(faults) > 0 {
		http.Error(w, strings.Join(faults, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
