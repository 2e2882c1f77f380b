package ledger

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"time"
)

// OperationSubject is where operations are stored.
const OperationSubject = "sluice.ledger.operation"

// Operation is something that an operator did, other than to one job.
type Operation struct {
	Version  int       `json:"v"`
	Time     time.Time `json:"time"`
	Operator string    `json:"operator"`
	// Action is the operator's verb, such as "pause".
	Action string `json:"action"`
	// Subject is what it was done to.
	Subject string `json:"subject"`
	Detail  string `json:"detail,omitzero"`
}

// Record stores an operation. Callers record first and act second, so that none goes unrecorded.
func (l *Ledger) Record(ctx context.Context, op Operation) error {
	op.Version, op.Time = formatVersion, time.Now().UTC()
	data, err := json.Marshal(op, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	if _, err := l.js.Publish(ctx, OperationSubject, data); err != nil {
		return fmt.Errorf("write the ledger: %w", err)
	}
	return nil
}
