package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// The error codes that only HTTP has.
const (
	// ErrorUpstream says that a service behind Sluice, such as the model, has failed.
	ErrorUpstream     wire.ErrorCode = "upstream"
	errorUnauthorized wire.ErrorCode = "unauthorized"
	errorForbidden    wire.ErrorCode = "forbidden"
	errorMethod       wire.ErrorCode = "method_not_allowed"
	errorTooLarge     wire.ErrorCode = "too_large"
	errorRateLimited  wire.ErrorCode = "rate_limited"
)

// keepAliveInterval is short enough for the idle timeouts of usual proxies.
const keepAliveInterval = 15 * time.Second

// response knows whether it has begun, and gives up on a peer that stops reading.
type response struct {
	http.ResponseWriter
	begun bool
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *response) WriteHeader(status int) {
	r.begun = true
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(data []byte) (int, error) {
	r.begun = true
	r.deadline(time.Now().Add(stallTimeout))
	defer r.deadline(time.Time{}) // HTTP/2 would end a quiet stream
	return r.ResponseWriter.Write(data)
}

func (r *response) FlushError() error {
	r.begun = true
	r.deadline(time.Now().Add(stallTimeout))
	defer r.deadline(time.Time{})
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *response) Flush() { _ = r.FlushError() } // the next write fails too

// allowStall bounds the server's last flush.
func (r *response) allowStall() { r.deadline(time.Now().Add(stallTimeout)) }

func (r *response) deadline(t time.Time) {
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(t) // every real connection has deadlines
}

// ReadJSON decodes a request's body strictly. An empty body leaves v as it is.
func ReadJSON(r *http.Request, v any) error { return decode(body(r), v) }

func decode(data []byte, v any) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	if err := json.Unmarshal(data, v, json.RejectUnknownMembers(true)); err != nil {
		return rpc.Errorf(wire.ErrorBadRequest, "the request is not the JSON object that is expected here: %v", err)
	}
	return nil
}

func encode(v any) ([]byte, error) { return json.Marshal(v, jsontext.AllowInvalidUTF8(true)) }

// WriteJSON sends v as the whole response.
func WriteJSON(w http.ResponseWriter, status int, v any) error {
	data, err := encode(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	w.WriteHeader(status)
	_, err = w.Write(append(data, '\n'))
	return err
}

// Failure returns err as an agent is told it. An error without a code counts as unavailable.
func Failure(err error) *wire.Error {
	if failure, ok := errors.AsType[*wire.Error](err); ok {
		return failure
	}
	return &wire.Error{Code: wire.ErrorUnavailable, Message: err.Error()}
}

func writeError(w http.ResponseWriter, err error) {
	failure := Failure(err)
	status := cmp.Or(map[wire.ErrorCode]int{
		wire.ErrorBadRequest: http.StatusBadRequest,
		wire.ErrorNotFound:   http.StatusNotFound,
		wire.ErrorConflict:   http.StatusConflict,
		ErrorUpstream:        http.StatusBadGateway,
		errorUnauthorized:    http.StatusUnauthorized,
		errorForbidden:       http.StatusForbidden,
		errorMethod:          http.StatusMethodNotAllowed,
		errorTooLarge:        http.StatusRequestEntityTooLarge,
		errorRateLimited:     http.StatusTooManyRequests,
	}[failure.Code], http.StatusServiceUnavailable)
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="sluice"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	_ = WriteJSON(w, status, wire.ErrorReply{Error: failure}) // the caller may have gone
}

// WantsEvents reports whether the caller asks for server-sent events.
func WantsEvents(r *http.Request) bool {
	return strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")), "text/event-stream")
}

// Events is a response of server-sent events. It is safe for concurrent use.
type Events struct {
	mu   sync.Mutex
	w    http.ResponseWriter // nil once closed
	stop context.CancelFunc
}

// StartEvents begins the response. Close must be called before the handler returns.
func StartEvents(w http.ResponseWriter) *Events {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	ctx, stop := context.WithCancel(context.Background())
	e := &Events{w: w, stop: stop}
	_ = e.write(nil) // the next write fails too
	go every(ctx, keepAliveInterval, func() { _ = e.write([]byte(":\n\n")) })
	return e
}

// Send sends v as JSON, in an event with this name and, unless it is empty, this id.
func (e *Events) Send(name, id string, v any) error {
	data, err := encode(v)
	if err != nil {
		return err
	}
	if id != "" {
		id = "id: " + id + "\n"
	}
	return e.write(fmt.Appendf(nil, "event: %s\n%sdata: %s\n\n", name, id, data))
}

func (e *Events) write(text []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.w == nil {
		return errors.New("the stream of events has ended")
	}
	if _, err := e.w.Write(text); err != nil {
		return err
	}
	return http.NewResponseController(e.w).Flush()
}

// Close ends the stream.
func (e *Events) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.w = nil
	e.stop()
}
