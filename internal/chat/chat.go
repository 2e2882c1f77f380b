// Package chat lets a language model act for an agent. Each of its tool calls is an intent in the
// agent's session, so policy, sandbox, undo and audit apply as they do to any other.
package chat

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const (
	// MaxMessageBytes bounds a user's message.
	MaxMessageBytes = 64 << 10
	// maxSteps is how often the model answers for one message.
	maxSteps = 8
	// windUpTime is for cancelling jobs and storing the turn, once the caller has gone.
	windUpTime = 10 * time.Second
)

// ErrNoModel is what a loop answers if the config names no model.
var ErrNoModel = rpc.Errorf(wire.ErrorUnavailable,
	"no language model is configured; set chat.url and chat.model, or SLUICE_CHAT_URL and SLUICE_CHAT_MODEL")

// Loop answers messages. It keeps no state, and is safe for concurrent use.
type Loop struct {
	model        *model
	instructions string
	// budget is the room for history, in bytes.
	budget int
	// fault is why there is no model.
	fault error
}

// New returns a loop for the configured model. It sends nothing until it gets a message.
// Even with an error there is a loop, which answers each message with that error.
func New(c config.Chat, getenv func(string) string) (*Loop, error) {
	if c.URL == "" {
		return &Loop{fault: ErrNoModel}, ErrNoModel
	}
	key, err := c.APIKey(getenv)
	if err != nil {
		return &Loop{fault: err}, err
	}
	return &Loop{model: newModel(c, key), instructions: c.Instructions, budget: c.HistoryTokens * bytesPerToken}, nil
}

// Message is what a user says.
type Message struct {
	// Session is an id or an alias. Without one, a new session is made.
	Session string
	Text    string
	// Wait keeps the turn going while a job awaits approval. Otherwise the turn ends there, and
	// the model learns the outcome with the next message.
	Wait bool
	// Options apply to each job.
	Options []client.Option
	// Watch, if set, is told what happens, one event at a time.
	Watch func(Event)
}

// Reply ends a turn.
type Reply struct {
	Session string   `json:"session_id"`
	Reply   string   `json:"reply"`
	Turn    string   `json:"turn"`
	Jobs    []string `json:"jobs"`
	// AwaitingApproval is the job at which the turn ended, if it did not wait.
	AwaitingApproval string `json:"awaiting_approval,omitzero"`
}

// EventType says which fields an [Event] has.
type EventType string

// The event types.
const (
	EventTurn   EventType = "turn"   // Session, Turn
	EventText   EventType = "text"   // Text: more of what the model says
	EventCall   EventType = "call"   // Job, Tool, Arguments
	EventFrame  EventType = "frame"  // Job, Frame
	EventResult EventType = "result" // Job, Result
	EventNotice EventType = "notice" // Text: Sluice's own words
)

// Event is a step of a turn.
type Event struct {
	Type      EventType    `json:"type"`
	Session   string       `json:"session_id,omitzero"`
	Turn      string       `json:"turn,omitzero"`
	Text      string       `json:"text,omitzero"`
	Job       string       `json:"job,omitzero"`
	Tool      string       `json:"tool,omitzero"`
	Arguments string       `json:"arguments,omitzero"`
	Frame     *wire.Frame  `json:"frame,omitzero"`
	Result    *wire.Result `json:"result,omitzero"`
}

// An exchange is a turn in progress.
type exchange struct {
	*Loop
	client *client.Client
	in     Message
	tools  []wire.Tool
	system string
	store  store
	turn   turn

	// mu guards reply and calls of in.Watch.
	mu    sync.Mutex
	reply Reply
}

// Send runs one turn as the client's agent. If ctx ends, the turn's jobs are cancelled.
// Whatever was done before an error stays in the conversation.
func (l *Loop) Send(ctx context.Context, c *client.Client, in Message) (Reply, error) {
	if err := l.check(in.Text); err != nil {
		return Reply{}, err
	}
	session, err := c.OpenSession(ctx, wire.OpenRequest{Session: in.Session})
	if err != nil {
		return Reply{}, err
	}
	tools, err := c.Tools(ctx)
	if err != nil {
		return Reply{}, err
	}
	x := &exchange{
		Loop: l, client: c, in: in, tools: tools, system: system(l.instructions, session, time.Now()),
		store: store{client: c, session: session.ID}, turn: turn{ID: client.NewID(), Message: in.Text},
	}
	x.reply = Reply{Session: cmp.Or(in.Session, session.ID), Turn: x.turn.ID}
	if err := x.store.load(ctx); err != nil {
		return Reply{}, err
	}
	x.emit(Event{Type: EventTurn, Session: x.reply.Session, Turn: x.turn.ID})
	if err := x.catchUp(ctx); err != nil {
		return x.reply, err
	}
	err = x.converse(ctx)
	return x.reply, err
}

func (l *Loop) check(text string) error {
	limit := min(MaxMessageBytes, l.budget/2)
	switch {
	case l.fault != nil:
		return l.fault
	case strings.TrimSpace(text) == "":
		return rpc.Errorf(wire.ErrorBadRequest, "the message is empty")
	case !utf8.ValidString(text):
		return rpc.Errorf(wire.ErrorBadRequest, "the message is not UTF-8")
	case len(text) > limit || size(text) > 2*limit:
		return rpc.Errorf(wire.ErrorBadRequest, "the message is over the limit of %d bytes; put long text in a file of the workspace", limit)
	}
	return nil
}

func (x *exchange) converse(ctx context.Context) error {
	for n := 1; ; n++ {
		answer, err := x.ask(ctx, n == maxSteps)
		if err != nil {
			return err
		}
		if len(answer.Calls) == 0 || n == maxSteps {
			return x.conclude(ctx, answer)
		}
		x.name(answer.Calls)
		x.turn.Steps = append(x.turn.Steps, answer.step)
		if err := x.save(ctx); err != nil {
			return err
		}
		x.run(ctx, answer.Calls)
		if err := cmp.Or(x.save(ctx), context.Cause(ctx)); err != nil || x.reply.AwaitingApproval != "" {
			return err
		}
	}
}

func (x *exchange) ask(ctx context.Context, last bool) (answer, error) {
	current := x.fitted()
	if err := x.compact(ctx, &x.store, current); err != nil {
		return answer{}, err
	}
	r := request{Messages: conversation(x.system, x.store.Summary, x.store.before(current.ID), current), Tools: specs(x.tools)}
	if last && len(r.Tools) > 0 {
		r.ToolChoice = "none"
	}
	return x.model.ask(ctx, r, func(text string) { x.emit(Event{Type: EventText, Text: text}) })
}

// conclude stores the model's last words, with Sluice's if they are not a whole reply.
func (x *exchange) conclude(ctx context.Context, last answer) error {
	x.reply.Reply = last.Text
	switch {
	case len(last.Calls) > 0:
		x.notify(fmt.Sprintf("Stopped after %d answers of the model, with the task unfinished. Send another message to go on.", maxSteps))
	case last.finish == "length" || last.finish == "content_filter":
		x.notify(fmt.Sprintf("The model's answer was cut short (%s).", last.finish))
	case strings.TrimSpace(last.Text) == "":
		x.notify("The model gave no reply.")
	}
	x.turn.Steps = append(x.turn.Steps, step{Text: x.reply.Reply, Extra: last.Extra})
	return x.save(ctx)
}

func (x *exchange) fitted() turn { return x.turn.fitted(x.budget - summaryShare(x.budget)) }

// save goes ahead even if the caller has gone.
func (x *exchange) save(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), windUpTime)
	defer cancel()
	current := x.fitted()
	return x.store.update(ctx, func(h *history) { h.put(current) })
}

// notify adds Sluice's own words to the reply.
func (x *exchange) notify(text string) {
	x.reply.Reply = strings.TrimSpace(x.reply.Reply + "\n\n[" + text + "]")
	x.emit(Event{Type: EventNotice, Text: text})
}

func (x *exchange) emit(event Event) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if event.Type == EventCall {
		x.reply.Jobs = append(x.reply.Jobs, event.Job)
	}
	if x.in.Watch != nil {
		x.in.Watch(event)
	}
}
