package operations

import (
	"bytes"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"syscall"
	"testing"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/trace/v1"
	trace "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

func TestAJobIsATrace(t *testing.T) {
	t.Parallel()
	const traceID, spanID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	var mu sync.Mutex
	var spans []*trace.Span
	busy := true
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		body, _ := io.ReadAll(r.Body)
		var request collector.ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &request); err != nil || bytes.Contains(body, []byte("private")) || r.URL.Path != "/v1/traces" ||
			r.Header.Get("Content-Type") != "application/x-protobuf" || r.Header.Get("X-Key") != "a: b" {
			t.Errorf("%s %v: %v: %q", r.URL, r.Header, err, body)
		} else if busy {
			busy = false
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			spans = append(spans, request.ResourceSpans[0].ScopeSpans[0].Spans...)
		}
	}))
	defer receiver.Close()
	s := stacktest.New(t, stacktest.Options{Config: "tracing: {headers_file: headers, endpoint: '" + receiver.URL + "'}"})
	s.Write("../headers", "X-Key: a: b\n")
	s.Up()
	job, err := s.Client("default").Submit(s.Context(), wire.Intent{Command: "echo private | tee private; exit 3", RiskLevel: wire.RiskHigh},
		client.WithTraceParent("00-"+traceID+"-"+spanID+"-01"))
	stacktest.Must(t, err)
	s.AwaitStatus(job.ID(), wire.StatusAwaitingApproval)
	s.Call(ops.Approve, ops.Ruling{Agent: "default", ID: job.ID()})
	s.Result(job)
	s.Stop(syscall.SIGTERM) // which sends what is left

	mu.Lock()
	defer mu.Unlock()
	at := slices.IndexFunc(spans, func(s *trace.Span) bool { return s.Name == "sluice job" })
	if at < 0 {
		t.Fatalf("there is no span of the job in %v", spans)
	}
	whole, phases := spans[at], slices.Delete(slices.Clone(spans), at, at+1)
	last := whole.Attributes[len(whole.Attributes)-1]
	if hex.EncodeToString(whole.ParentSpanId) != spanID || last.Key != "process.exit.code" || last.Value.GetIntValue() != 3 {
		t.Errorf("the job's span is %v", whole)
	}
	slices.SortFunc(phases, func(a, b *trace.Span) int { return int(a.StartTimeUnixNano - b.StartTimeUnixNano) })
	var names []string
	ids, clock := map[string]bool{string(whole.SpanId): true}, whole.StartTimeUnixNano
	for _, span := range phases {
		if hex.EncodeToString(span.TraceId) != traceID || !bytes.Equal(span.ParentSpanId, whole.SpanId) || ids[string(span.SpanId)] || span.StartTimeUnixNano != clock {
			t.Errorf("%v is not the next child of %v", span, whole)
		}
		names, ids[string(span.SpanId)], clock = append(names, span.Name), true, span.EndTimeUnixNano
	}
	if !slices.Equal(names, []string{"judge", "await approval", "queue", "run"}) || clock != whole.EndTimeUnixNano {
		t.Errorf("the phases are %q, and end at %d where the job does at %d", names, clock, whole.EndTimeUnixNano)
	}
}
