package audit

import (
	"time"

	"github.com/sluice/sluice/wire"
)

// ChartQuery selects the jobs that were submitted in a span of time.
type ChartQuery struct {
	// Since defaults to a day before Until, and Until to now.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	Agent string    `json:"agent,omitzero"`
}

// Charts is what the console draws.
type Charts struct {
	// Enabled is false without ClickHouse, and then all else is empty.
	Enabled bool `json:"enabled"`
	// StepSeconds is the width of a bucket.
	StepSeconds int64 `json:"step_seconds"`
	// Volume has every bucket of the span, oldest first, empty ones too.
	Volume []Bucket `json:"volume"`
	// Denials counts denied jobs by rule, and Agents all jobs by agent: the ten largest, largest first.
	Denials []Count `json:"denials"`
	Agents  []Count `json:"agents"`
	// Latency is from submission to result, less any wait for approval, of jobs that ran in the foreground, by tier.
	Latency []Spread `json:"latency"`
	// ApprovalWait is by how the wait ended: approved, rejected, expired or cancelled.
	ApprovalWait []Spread `json:"approval_wait"`
}

// Bucket counts the jobs submitted in one step of time, by their present status.
type Bucket struct {
	Start time.Time              `json:"start"`
	Jobs  map[wire.Status]uint64 `json:"jobs"`
}

// Count is one bar.
type Count struct {
	Name string `json:"name"`
	Jobs uint64 `json:"jobs"`
}

// Spread is the percentiles of a duration, in milliseconds.
type Spread struct {
	Name string  `json:"name"`
	Jobs uint64  `json:"jobs"`
	P50  float64 `json:"p50_ms"`
	P95  float64 `json:"p95_ms"`
	P99  float64 `json:"p99_ms"`
}

// Status is the state of the record, as a dispatcher last saw it.
type Status struct {
	ClickHouse bool `json:"clickhouse"`
	// LagEvents counts the records that ClickHouse lacks, and LagSeconds is the age of the oldest.
	// Without ClickHouse they count the records that no checkpoint covers.
	LagEvents  uint64  `json:"lag_events"`
	LagSeconds float64 `json:"lag_seconds"`
	// Last is the seq of the newest record, Sealed of the newest that a checkpoint covers, and
	// Moved of the newest that has left the ledger.
	Last   uint64 `json:"last"`
	Sealed uint64 `json:"sealed"`
	Moved  uint64 `json:"moved"`
	// Full is set while the ledger is over its limit, and new intents are refused.
	LedgerBytes uint64 `json:"ledger_bytes"`
	LedgerLimit uint64 `json:"ledger_limit"`
	Full        bool   `json:"full"`
	// Fault is why the record is not being sealed, shipped or moved.
	Fault string `json:"fault,omitzero"`
	// Keys are the public keys whose checkpoints the dispatcher trusts. The first is its own.
	Keys []string `json:"keys"`
}

// Seal says how far the chain reaches.
type Seal struct {
	// Through is the seq of the last record that is sealed, and Checkpoint of the one that seals it.
	Through    uint64   `json:"through"`
	Checkpoint uint64   `json:"checkpoint"`
	Keys       []string `json:"keys"`
}
