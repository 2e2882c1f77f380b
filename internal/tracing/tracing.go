// Package tracing turns ledger events into spans, and sends them by OTLP/HTTP. Spans hold ids
// and statuses, never commands or output.
//
// It uses OTLP's message types without the OpenTelemetry SDK, whose exporter would link gRPC
// into every program, and which has no part to play in spans that are complete when they are made.
package tracing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	resource "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	trace "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
)

const (
	queueEvents = 8192
	batchSpans  = 1024
	batchDelay  = time.Second
	attempts    = 3
	postTimeout = 10 * time.Second
	// partingGrace is how long a stopping service waits for its last spans.
	partingGrace = 3 * time.Second
)

// Exporter sends spans in batches. It drops them rather than slow a job. A nil Exporter does nothing.
type Exporter struct {
	url      string
	header   http.Header
	client   http.Client
	resource *resource.Resource
	log      *slog.Logger

	events  chan ledger.Event
	dropped atomic.Int64
	ctx     context.Context
	abort   context.CancelFunc
	closing chan struct{}
	closed  chan struct{}
}

// Start returns nil if no endpoint is configured.
func Start(c config.Tracing, service string, log *slog.Logger) (*Exporter, error) {
	if c.Endpoint == "" {
		return nil, nil
	}
	header, err := readHeaders(c.HeadersFile)
	if err != nil {
		return nil, fmt.Errorf("tracing.headers_file: %w", err)
	}
	header.Set("Content-Type", "application/x-protobuf")
	host, _ := os.Hostname() // left out if there is none
	e := &Exporter{
		url: strings.TrimSuffix(strings.TrimSuffix(c.Endpoint, "/"), "/v1/traces") + "/v1/traces", header: header, log: log,
		resource: &resource.Resource{Attributes: attributes("service.name", service, "host.name", host)},
		events:   make(chan ledger.Event, queueEvents), closing: make(chan struct{}), closed: make(chan struct{}),
	}
	// A redirect would carry the headers to a host that nobody configured.
	e.client = http.Client{Timeout: postTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	e.ctx, e.abort = context.WithCancel(context.Background())
	go e.run()
	return e, nil
}

func readHeaders(path string) (http.Header, error) {
	header := http.Header{}
	if path == "" {
		return header, nil
	}
	text, err := os.ReadFile(path)
	for i, line := range strings.Split(string(text), "\n") {
		name, value, found := strings.Cut(strings.TrimSpace(line), ":")
		if found && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) {
			header.Add(name, strings.TrimSpace(value))
		} else if found || name != "" {
			return nil, fmt.Errorf(`line %d is not "Name: value"`, i+1)
		}
	}
	return header, err
}

// Observe takes an event that this process has just stored.
func (e *Exporter) Observe(event *ledger.Event) {
	if e == nil || !event.Entered() {
		return
	}
	select {
	case e.events <- event.Brief():
	default:
		e.dropped.Add(1)
	}
}

// Close sends what is left, if the receiver takes it soon.
func (e *Exporter) Close() {
	if e == nil {
		return
	}
	defer e.abort()
	defer time.AfterFunc(partingGrace, e.abort).Stop()
	close(e.closing)
	<-e.closed
}

func (e *Exporter) run() {
	defer close(e.closed)
	for ticks, last := time.Tick(batchDelay), false; !last; {
		select {
		case <-ticks:
		case <-e.closing:
			last = true
		}
		for len(e.events) > 0 && e.ctx.Err() == nil {
			var batch []*trace.Span
			for len(e.events) > 0 && len(batch) < batchSpans {
				batch = append(batch, spans(new(<-e.events))...)
			}
			if err := e.send(batch); err != nil {
				e.log.Warn("spans were not exported", "spans", len(batch), "error", err)
			}
			if len(batch) < batchSpans && !last {
				break
			}
		}
		if dropped := e.dropped.Swap(0); dropped > 0 {
			e.log.Warn("the receiver of traces is too slow, so spans were dropped", "events", dropped)
		}
	}
}

func (e *Exporter) send(batch []*trace.Span) error {
	// On the wire, TracesData is the same as an export request.
	body, err := proto.Marshal(&trace.TracesData{ResourceSpans: []*trace.ResourceSpans{
		{Resource: e.resource, ScopeSpans: []*trace.ScopeSpans{{Spans: batch}}},
	}})
	if err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		again, err := e.post(body)
		if !again || attempt == attempts {
			return err
		}
		select {
		case <-time.After(time.Duration(attempt) * batchDelay / 2):
		case <-e.ctx.Done():
			return err
		}
	}
}

// post also reports whether OTLP allows another try.
func (e *Exporter) post(body []byte) (again bool, err error) {
	request, err := http.NewRequestWithContext(e.ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	request.Header = e.header.Clone()
	response, err := e.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return true, failure.Err // without the URL, which may hold a token
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 64<<10)) // so that the connection is used again
	switch code := response.StatusCode; code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		again = true
	default:
		if code/100 == 2 {
			return false, nil
		}
	}
	return again, fmt.Errorf("the receiver answered %s", response.Status)
}
