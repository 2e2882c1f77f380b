package tracing

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	trace "go.opentelemetry.io/proto/slim/otlp/trace/v1"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

const spanIDBytes = 8

// Parent returns the span id in a W3C traceparent header, if the header is of the given trace.
func Parent(traceParent, traceID string) string {
	parts := strings.Split(strings.ToLower(traceParent), "-")
	if len(parts) < 4 || parts[1] != traceID || strings.Trim(parts[2], "0") == "" {
		return ""
	}
	if id, err := hex.DecodeString(parts[2]); err != nil || len(id) != spanIDBytes {
		return ""
	}
	return parts[2]
}

// spans returns the span of the status that an event leaves and, if the job ends, that of the
// whole job. Ids follow from the event, so that processes need share nothing but the ledger.
func spans(event *ledger.Event) []*trace.Span {
	traceID, _ := hex.DecodeString(event.TraceID) // the dispatcher wrote both ids
	parent, _ := hex.DecodeString(event.ParentSpan)
	id := func(step int) []byte {
		sum := sha256.Sum256(fmt.Append(nil, event.Agent, "/", event.ID, "/", event.Submitted.UnixNano(), step))
		return sum[:spanIDBytes]
	}
	span := func(name string, step int, parent []byte, start time.Time) *trace.Span {
		return &trace.Span{
			TraceId: traceID, SpanId: id(step), ParentSpanId: parent, Name: name, Kind: trace.Span_SPAN_KIND_INTERNAL,
			// Another machine's clock may have set the start.
			StartTimeUnixNano: uint64(min(start.UnixNano(), event.Time.UnixNano())), EndTimeUnixNano: uint64(event.Time.UnixNano()),
			Attributes: attributes("sluice.agent", event.Agent, "sluice.job", event.ID, "sluice.tier", string(event.Tier), "sluice.worker", event.Worker),
		}
	}
	left, since := event.Left()
	name := map[wire.Status]string{"": "judge", wire.StatusQueued: "queue", wire.StatusAwaitingApproval: "await approval", wire.StatusRunning: "run"}[left]
	phase := span(name, event.Step, id(0), since)
	if event.Kind != ledger.Ended {
		return []*trace.Span{phase}
	}
	job := span("sluice job", 0, parent, event.Submitted)
	job.Kind = trace.Span_SPAN_KIND_SERVER
	job.Attributes = append(job.Attributes, attributes(
		"sluice.status", string(event.Status), "sluice.decision", string(event.Decision), "sluice.rules", strings.Join(event.Rules, ","),
		"sluice.workspace", event.Workspace, "sluice.approver", event.Approver,
		"sluice.session", event.Session, "sluice.turn", event.Turn, "sluice.tool", event.Tool)...)
	if code := event.Result().ExitCode; code != nil {
		value := &common.AnyValue{Value: &common.AnyValue_IntValue{IntValue: int64(*code)}}
		job.Attributes = append(job.Attributes, &common.KeyValue{Key: "process.exit.code", Value: value})
	}
	if event.Status != wire.StatusCompleted {
		job.Status = &trace.Status{Code: trace.Status_STATUS_CODE_ERROR, Message: string(event.Status)}
	}
	return []*trace.Span{phase, job}
}

// attributes takes keys and values in turn, and leaves out the empty ones.
func attributes(pairs ...string) (list []*common.KeyValue) {
	for i := 0; i < len(pairs); i += 2 {
		if text := strings.ToValidUTF8(pairs[i+1], "\ufffd"); text != "" {
			list = append(list, &common.KeyValue{Key: pairs[i], Value: &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: text}}})
		}
	}
	return list
}
