package ledger

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math"
	"slices"
	"time"
)

const operationSubject = "sluice.ledger.operation"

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
	if _, err := l.js.Publish(ctx, operationSubject, data); err != nil {
		return fmt.Errorf("write the ledger: %w", err)
	}
	return nil
}

// Operations returns the newest operations in the query's time span, newest first.
func (l *Ledger) Operations(ctx context.Context, q Query) ([]Operation, error) {
	var found []Operation
	err := l.scan(ctx, operationSubject, 1, math.MaxUint64, func(data []byte, _ uint64) error {
		var op Operation
		err := json.Unmarshal(data, &op)
		if !op.Time.Before(q.Since) && (q.Until.IsZero() || !op.Time.After(q.Until)) {
			found = append(found, op)
		}
		if q.Limit > 0 && len(found) > q.Limit {
			found = found[1:]
		}
		return err
	})
	slices.Reverse(found)
	return found, err
}
