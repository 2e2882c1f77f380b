package egress

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/textsafe"
)

const (
	// maxRefused bounds the refused destinations that are listed. The rest are counted in one entry.
	maxRefused = 64
	// maxAdvised bounds the hosts that one sentence of advice names.
	maxAdvised     = 8
	maxReasonBytes = 200
)

// Why a connection is refused.
const (
	reasonNotGiven   = "not among the job's hosts"
	reasonPrivate    = "a private address that no rule names"
	reasonMalformed  = "not a host and port"
	reasonTooMany    = "too many hosts for one job"
	reasonUnrecorded = "the ledger could not be written"
	reasonUnlisted   = "more refusals than are listed"
	reasonUntrusting = "the client does not trust the certificates in $SSL_CERT_FILE, or does not speak TLS"
)

// Report is what a job did through the proxy.
type Report struct {
	Connections []ledger.Connection
	// Advice tells a model about the connections that it did not get. It is empty if it got all.
	Advice string
}

type record struct {
	mu      sync.Mutex
	rows    []*row
	refused int
}

type row struct {
	ledger.Connection // guarded by the record's mutex
	sent, received    atomic.Int64
}

func (r *record) findLocked(t target, allowed bool) *row {
	for _, row := range r.rows {
		if row.Host == t.host && row.Port == int(t.port) && row.Allowed == allowed {
			return row
		}
	}
	return nil
}

func (r *record) rowLocked(t target, allowed bool) *row {
	found := r.findLocked(t, allowed)
	if found == nil {
		found = &row{Host: t.host, Port: int(t.port), Allowed: allowed}
		r.rows = append(r.rows, found)
	}
	return found
}

// refuse counts a refusal, and returns it.
func (r *record) refuse(t target, address, reason string) error {
	advice := advise(reason, []ledger.Connection{{Host: t.host, Port: int(t.port), Address: address}})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.findLocked(t, false) == nil {
		if r.refused++; r.refused > maxRefused {
			t, address, reason = target{host: "*"}, "", reasonUnlisted
		}
	}
	row := r.rowLocked(t, false)
	row.Address, row.Reason = address, reason
	row.Count++
	return &refusal{advice}
}

// allow counts a connection that was permitted, whether or not it was made.
func (r *record) allow(t target, address string) *row {
	r.mu.Lock()
	defer r.mu.Unlock()
	row := r.rowLocked(t, true)
	if row.Count++; address != "" {
		row.Address = address
	}
	return row
}

// amend adds to what is known of the permitted connections to t.
func (r *record) amend(t target, edit func(*ledger.Connection)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if row := r.findLocked(t, true); row != nil {
		edit(&row.Connection)
	}
}

func (r *record) fail(t target, cause string) {
	r.amend(t, func(c *ledger.Connection) { c.Reason = textsafe.Visible(textsafe.Shorten(cause, maxReasonBytes)) })
}

func (r *record) report() Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	var report Report
	var reasons, sentences []string
	refused := map[string][]ledger.Connection{}
	for _, row := range r.rows {
		c := row.Connection
		c.BytesSent, c.BytesReceived = row.sent.Load(), row.received.Load()
		report.Connections = append(report.Connections, c)
		switch {
		case !c.Allowed && c.Reason != reasonUnlisted:
			if refused[c.Reason] = append(refused[c.Reason], c); len(refused[c.Reason]) == 1 {
				reasons = append(reasons, c.Reason)
			}
		case c.Allowed && c.Reason != "" && len(sentences) < maxAdvised:
			sentences = append(sentences, fmt.Sprintf("a connection to %s was allowed but failed (%s)", c.Host, c.Reason))
		}
	}
	for _, reason := range reasons {
		sentences = append(sentences, advise(reason, refused[reason]))
	}
	report.Advice = strings.Join(sentences, "; ")
	return report
}

// advise says what was refused for one reason, and what to do about it.
func advise(reason string, refused []ledger.Connection) string {
	var hosts, addresses []string
	for _, c := range refused {
		if !slices.Contains(hosts, c.Host) && len(hosts) < maxAdvised {
			hosts, addresses = append(hosts, c.Host), append(addresses, c.Address)
		}
	}
	names := strings.Join(hosts, ", ")
	switch reason {
	case reasonNotGiven:
		return fmt.Sprintf("the job may not reach %s; to ask for that, %s", names, askFor(hosts...))
	case reasonPrivate:
		return fmt.Sprintf(`the job may not reach %s at a private address (%s); an operator can name the address under "addresses" in a policy rule`,
			names, strings.Join(slices.Compact(addresses), ", "))
	case reasonTooMany:
		return fmt.Sprintf("a job may reach %d hosts and ports, so %s was refused; split the work", maxDestinations, names)
	}
	return "a connection was refused: " + reason
}

func askFor(hosts ...string) string {
	return `send the command again with "hosts": ["` + strings.Join(hosts, `", "`) + `"]`
}
