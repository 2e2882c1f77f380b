// Package client submits intents to Sluice and follows their jobs.
package client

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// Client acts as one agent. It is safe for concurrent use. A request that Sluice refuses
// gives a [*wire.Error]; a job that is denied or fails gives a result and no error.
type Client struct {
	conn  *nats.Conn
	js    jetstream.JetStream
	agent string
}

// Connect dials NATS as the agent that the context file names.
func Connect(contextFile string) (*Client, error) {
	natsContext, err := LoadContext(contextFile)
	if err != nil {
		return nil, err
	}
	conn, err := natsContext.Dial()
	if err != nil {
		return nil, err
	}
	c, err := New(conn, natsContext.User)
	if err != nil {
		conn.Close()
	}
	return c, err
}

// New uses a connection that may act as agent.
func New(conn *nats.Conn, agent string) (*Client, error) {
	if err := wire.CheckName("agent name", agent); err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	return &Client{conn: conn, js: js, agent: agent}, err
}

// Close closes the connection. Jobs go on without it.
func (c *Client) Close() { c.conn.Close() }

func (c *Client) call[Reply any](ctx context.Context, verb wire.Verb, request any) (Reply, error) {
	return rpc.Call[Reply](ctx, c.conn, wire.APISubject(c.agent, verb), request)
}

// NewID returns a job id that nobody has used.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

// Option adds a header to an intent.
type Option func(nats.Header)

// WithTraceParent puts the job in a W3C trace.
func WithTraceParent(value string) Option {
	return func(h nats.Header) { h.Set(wire.HeaderTraceParent, value) }
}

// WithDefaultWorkspace stands in for the agent's default workspace, for this intent.
func WithDefaultWorkspace(name string) Option {
	return func(h nats.Header) { h.Set(wire.HeaderWorkspace, name) }
}

// WithTurn links the job to a chat turn.
func WithTurn(id string) Option {
	return func(h nats.Header) { h.Set(wire.HeaderTurn, id) }
}

// Run submits an intent and waits as [Job.Wait] does.
func (c *Client) Run(ctx context.Context, intent wire.Intent, options ...Option) (wire.Result, error) {
	job, err := c.Submit(ctx, intent, options...)
	if err != nil {
		return wire.Result{}, err
	}
	return job.Wait(ctx)
}

// Submit returns once the intent is stored. Set intent.ID to make a retry safe.
func (c *Client) Submit(ctx context.Context, intent wire.Intent, options ...Option) (*Job, error) {
	data, err := json.Marshal(intent)
	if err != nil {
		return nil, fmt.Errorf("encode the intent: %w", err)
	}
	return c.SubmitText(ctx, intent.ID, data, options...)
}

// SubmitText is [Client.Submit] for an intent as a model wrote it. An empty id picks a new one.
func (c *Client) SubmitText(ctx context.Context, id string, text []byte, options ...Option) (*Job, error) {
	chosen := id != ""
	if !chosen {
		id = NewID()
	}
	if refusal, refused := wire.Refusal(c.agent, id, len(text)); refused {
		return &Job{client: c, id: id, refusal: &refusal}, nil
	}
	job, err := c.subscribe(id, 1)
	if err != nil {
		return nil, err
	}
	msg := &nats.Msg{Data: text, Header: nats.Header{}}
	for _, option := range options {
		option(msg.Header)
	}
	if chosen {
		err = c.submitChosen(ctx, job, msg)
	} else {
		err = c.publish(ctx, job, msg)
	}
	if err != nil {
		job.Close()
		return nil, err
	}
	return job, nil
}

func (c *Client) publish(ctx context.Context, job *Job, msg *nats.Msg) error {
	msg.Subject = wire.IntentSubject(c.agent, job.id)
	_, err := c.js.PublishMsg(ctx, msg)
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok {
		return wire.BacklogFull(c.agent, refused.Description)
	}
	if err != nil {
		return fmt.Errorf("job %s was not acknowledged and may or may not run; repeat it with the same id: %w", job.id, err)
	}
	return nil
}

// submitChosen asks a dispatcher, since only it can tell whether the id is already taken.
func (c *Client) submitChosen(ctx context.Context, job *Job, msg *nats.Msg) error {
	msg.Subject = wire.APISubject(c.agent, wire.VerbSubmit)
	msg.Header.Set(wire.HeaderID, job.id)
	status, err := rpc.Repeat(ctx, func(ctx context.Context) (wire.Result, error) { return rpc.Send[wire.Result](ctx, c.conn, msg) })
	if status.Status == wire.StatusInvalid {
		job.refusal = &status
	}
	job.newest = status.Seq // if the job is not new, these frames must be fetched
	return err
}

// Attach follows an existing job from the frame numbered seq; 1 is the start.
func (c *Client) Attach(ctx context.Context, id string, seq uint64) (*Job, error) {
	if _, err := c.Get(ctx, id); err != nil {
		return nil, err
	}
	job, err := c.subscribe(id, max(seq, 1))
	if err == nil {
		job.behind = true
	}
	return job, err
}

// Get returns a job's result or, if it has not ended, its present status.
func (c *Client) Get(ctx context.Context, id string) (wire.Result, error) {
	return rpc.Repeat(ctx, func(ctx context.Context) (wire.Result, error) {
		return c.call[wire.Result](ctx, wire.VerbGet, wire.JobRequest{ID: id})
	})
}

// Cancel stops a job and returns its result. A job that has ended, or has begun to commit,
// keeps its own outcome.
func (c *Client) Cancel(ctx context.Context, id string) (wire.Result, error) {
	return rpc.Repeat(ctx, func(ctx context.Context) (wire.Result, error) {
		return c.call[wire.Result](ctx, wire.VerbCancel, wire.JobRequest{ID: id})
	})
}

// Check asks what policy would decide. Nothing runs.
func (c *Client) Check(ctx context.Context, intent wire.Intent) (wire.Verdict, error) {
	return c.call[wire.Verdict](ctx, wire.VerbCheck, intent)
}

// Undo takes back a job or, with since, that job and the agent's later ones in its workspace.
func (c *Client) Undo(ctx context.Context, id string, since bool) (wire.Result, error) {
	return c.Run(ctx, wire.Intent{Action: wire.ActionUndo, Job: id, Since: since})
}

// Diff writes a job's redacted patch to w.
func (c *Client) Diff(ctx context.Context, id string, w io.Writer) error {
	return wire.CopyDiff(w, func(offset int64) (wire.DiffReply, error) {
		request := wire.DiffRequest{ID: id, Offset: offset}
		return c.call[wire.DiffReply](ctx, wire.VerbDiff, request)
	})
}
