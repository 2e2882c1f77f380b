package ops

import "github.com/sluice/sluice/internal/audit"

// The verbs over the audit record.
const (
	Charts      Verb[audit.ChartQuery, audit.Charts] = "charts"
	AuditStatus Verb[None, audit.Status]             = "audit-status"
	Seal        Verb[None, audit.Seal]               = "seal"
	Records     Verb[audit.PageQuery, audit.Page]    = "records"
)
