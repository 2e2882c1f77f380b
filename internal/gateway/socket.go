package gateway

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/coder/websocket"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const socketProtocol = "sluice"

// socketRequest is one message from the agent.
type socketRequest struct {
	// Ref comes back in every message that answers this one.
	Ref    jsontext.Value `json:"ref"`
	Verb   string         `json:"verb"`
	Intent jsontext.Value `json:"intent"`
	Seq    uint64         `json:"seq"`
	Signal string         `json:"signal"`
	wire.InputRequest
}

// socketReply has one of Frame, Reply and Error.
type socketReply struct {
	Ref   jsontext.Value `json:"ref,omitzero"`
	ID    string         `json:"id,omitzero"`
	Frame any            `json:"frame,omitzero"`
	Reply *wire.Result   `json:"reply,omitzero"`
	Error *wire.Error    `json:"error,omitzero"`
}

// socketToken returns the token that is offered as a subprotocol, since the standard WebSocket
// class can set no header.
func socketToken(r *http.Request) string {
	for offer := range strings.SplitSeq(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if token, ok := strings.CutPrefix(strings.TrimSpace(offer), "bearer."); ok {
			return token
		}
	}
	return ""
}

type socket struct {
	caller
	conn    *websocket.Conn
	options []client.Option
}

func serveSocket(w http.ResponseWriter, r *http.Request, _ *client.Client) error {
	if r.Header.Get("Upgrade") == "" {
		return rpc.Errorf(wire.ErrorBadRequest, "this route speaks only WebSocket")
	}
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{socketProtocol}})
	if err != nil {
		return nil //nolint:nilerr // Accept has answered
	}
	conn.SetReadLimit(maxBodyBytes)
	s := &socket{callerOf(r.Context()), conn, IntentOptions(r.Header)}
	ctx, hangUp := context.WithCancel(r.Context())
	var requests sync.WaitGroup
	requests.Go(func() {
		every(ctx, keepAliveInterval, func() {
			// A missing answer is no fault: a client that is not reading just now gives none.
			brief, stop := context.WithTimeout(ctx, stallTimeout)
			defer stop()
			_ = conn.Ping(brief)
		})
	})
	requests.Go(func() {
		if <-ctx.Done(); errors.Is(context.Cause(ctx), errUnauthorized) {
			s.revoked()
		}
		_ = conn.CloseNow() // it may be closed already
	})
	for {
		_, data, err := conn.Read(context.WithoutCancel(ctx))
		if err != nil {
			break
		}
		if !s.valid() {
			s.revoked()
			break
		}
		s.begin(ctx, data, &requests)
	}
	hangUp()
	requests.Wait()
	return nil
}

func (s *socket) revoked() {
	_ = s.conn.Close(websocket.StatusPolicyViolation, "the token has been revoked") // it is closed either way
}

// begin returns once a request has taken effect, so that a socket's requests do so in order.
func (s *socket) begin(ctx context.Context, data []byte, requests *sync.WaitGroup) {
	var request socketRequest
	err := decode(data, &request)
	if err != nil {
		_ = json.Unmarshal(data, &request) // for its ref
	}
	reply := socketReply{Ref: request.Ref, ID: request.ID}
	leave, refusal := s.enter(request.Verb == "cancel")
	if refusal != nil {
		s.fail(ctx, reply, refusal)
		return
	}
	var job *client.Job
	if err == nil {
		job, reply.Reply, err = s.carryOut(ctx, request)
	}
	if err == nil && job != nil {
		reply.ID = job.ID()
		requests.Go(func() {
			defer leave()
			s.relay(ctx, reply, job)
		})
		return
	}
	if leave(); err != nil {
		s.fail(ctx, reply, err)
	} else {
		s.send(ctx, reply)
	}
}

// carryOut returns a job to follow, or else a job's status.
func (s *socket) carryOut(ctx context.Context, request socketRequest) (job *client.Job, _ *wire.Result, err error) {
	var status wire.Result
	switch request.Verb {
	case "run":
		if request.ID == "" {
			request.ID = intent.ID(request.Intent)
		}
		job, err = s.client.SubmitText(ctx, request.ID, request.Intent, s.options...)
		return job, nil, err
	case "follow":
		job, _, err = resume(ctx, s.client, request.ID, request.Seq)
		return job, nil, err
	case "get":
		status, err = s.client.Get(ctx, request.ID)
	case "cancel":
		status, err = s.client.Cancel(ctx, request.ID)
	case "input":
		status, err = s.client.Input(ctx, request.InputRequest)
	case "signal":
		status, err = s.client.Signal(ctx, request.ID, request.Signal)
	default:
		err = rpc.Errorf(wire.ErrorBadRequest, "there is no verb %.64q; use one of: run, follow, get, cancel, input, signal", request.Verb)
	}
	return nil, &status, err
}

func (s *socket) relay(ctx context.Context, reply socketReply, job *client.Job) {
	for frame, err := range job.Frames(ctx) {
		if err != nil {
			s.fail(ctx, reply, err)
			return
		}
		if reply.Frame = payload(frame); !s.send(ctx, reply) {
			return
		}
	}
}

func (s *socket) fail(ctx context.Context, to socketReply, err error) {
	s.send(ctx, socketReply{Ref: to.Ref, ID: to.ID, Error: Failure(err)})
}

// send reports whether the socket is still of use. A write that times out closes it.
func (s *socket) send(ctx context.Context, reply socketReply) bool {
	data, err := encode(reply)
	if err != nil || ctx.Err() != nil || !s.valid() {
		return false
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), stallTimeout)
	defer stop()
	return s.conn.Write(ctx, websocket.MessageText, data) == nil
}
