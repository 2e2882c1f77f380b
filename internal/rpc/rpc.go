// Package rpc is JSON request and reply over NATS, with failures as [wire.ErrorReply].
package rpc

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/wire"
)

const (
	// Timeout bounds a call whose context has no deadline.
	Timeout      = 30 * time.Second
	firstAttempt = 3 * time.Second
)

// Errorf returns an error that reaches the caller with its code.
func Errorf(code wire.ErrorCode, format string, args ...any) error {
	return &wire.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// HasCode reports whether err is a [wire.Error] with this code.
func HasCode(err error, code wire.ErrorCode) bool {
	failure, ok := errors.AsType[*wire.Error](err)
	return ok && failure.Code == code
}

// Call sends request as JSON and decodes the reply.
func Call[Reply any](ctx context.Context, conn *nats.Conn, subject string, request any) (Reply, error) {
	data, err := json.Marshal(request)
	if err != nil {
		return *new(Reply), err
	}
	return Send[Reply](ctx, conn, &nats.Msg{Subject: subject, Data: data})
}

// Send is [Call] for a message that is already built.
func Send[Reply any](ctx context.Context, conn *nats.Conn, request *nats.Msg) (Reply, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	var reply Reply
	msg, err := conn.RequestMsgWithContext(ctx, request)
	if errors.Is(err, nats.ErrNoResponders) {
		return reply, Errorf(wire.ErrorUnavailable, "no service is running that answers %s", request.Subject)
	}
	if err != nil {
		return reply, fmt.Errorf("%s: %w", request.Subject, err)
	}
	if bytes.HasPrefix(msg.Data, []byte(`{"error":{`)) {
		var failure wire.ErrorReply
		if err := json.Unmarshal(msg.Data, &failure); err != nil {
			return reply, err
		}
		return reply, failure.Error
	}
	return reply, json.Unmarshal(msg.Data, &reply)
}

// Repeat makes a call, which must be safe to repeat, until it is answered. A request that NATS has
// handed to a service which then dies gets no answer at all.
func Repeat[Reply any](ctx context.Context, call func(context.Context) (Reply, error)) (Reply, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	for limit := firstAttempt; ; limit *= 2 {
		attempt, cancel := context.WithTimeout(ctx, limit)
		reply, err := call(attempt)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return reply, err
		}
	}
}

func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, Timeout)
}

// Handler answers one request. Caller is who the subject says sent it.
type Handler func(ctx context.Context, caller string, msg *nats.Msg) (any, error)

// Typed makes a Handler that decodes its request strictly. An empty body is an empty object.
func Typed[Request, Reply any](handle func(context.Context, string, Request) (Reply, error)) Handler {
	return func(ctx context.Context, caller string, msg *nats.Msg) (any, error) {
		var request Request
		if len(msg.Data) > 0 {
			if err := json.Unmarshal(msg.Data, &request, json.RejectUnknownMembers(true)); err != nil {
				return nil, Errorf(wire.ErrorBadRequest, "the request is not the JSON object that this verb takes: %v", err)
			}
		}
		return handle(ctx, caller, request)
	}
}

// Respond answers msg with reply, or with err. An error without a code counts as unavailable.
func Respond(msg *nats.Msg, reply any, err error) {
	var data []byte
	if err == nil {
		data, err = json.Marshal(reply)
	}
	if err == nil {
		if err = msg.Respond(data); err == nil {
			return
		}
	}
	failure, ok := errors.AsType[*wire.Error](err)
	if !ok {
		failure = &wire.Error{Code: wire.ErrorUnavailable, Message: err.Error()}
	}
	data, _ = json.Marshal(wire.ErrorReply{Error: failure}, jsontext.AllowInvalidUTF8(true))
	_ = msg.Respond(data) // a caller that gets no answer times out
}
