package client

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// Tools lists what the agent's role may call.
func (c *Client) Tools(ctx context.Context) ([]wire.Tool, error) {
	reply, err := c.call[wire.ToolsReply](ctx, wire.VerbTools, struct{}{})
	return reply.Tools, err
}

// CallTool is [Client.Run] for a tool, with arguments that marshal to a JSON object.
func (c *Client) CallTool(ctx context.Context, name string, arguments any, options ...Option) (wire.Result, error) {
	data, err := json.Marshal(arguments)
	if err != nil {
		return wire.Result{}, fmt.Errorf("encode the arguments: %w", err)
	}
	return c.Run(ctx, wire.Intent{Action: wire.ActionCallTool, Tool: name, Arguments: data}, options...)
}

// ToolHandler answers one call. Its context ends when the call's time is up. An error or a panic
// gives the call's job exit code 1, and the caller sees its text.
type ToolHandler func(ctx context.Context, call wire.ToolCall) (output string, err error)

// Provide registers a tool, and answers its calls concurrently until stop, which waits for those under
// way. The policy must list the tool under this agent's "provides". Several processes may provide one
// tool, and each call goes to one of them.
func (c *Client) Provide(ctx context.Context, tool wire.ProvidedTool, handle ToolHandler) (stop func(), err error) {
	if err := wire.CheckName("tool name", tool.Name); err != nil {
		return nil, err
	}
	var calls sync.WaitGroup
	subscription, err := c.conn.QueueSubscribe(wire.ToolSubject(c.agent, tool.Name), "providers", func(msg *nats.Msg) {
		calls.Go(func() {
			output, err := handle.answer(msg.Data)
			rpc.Respond(msg, wire.ToolOutput{Output: output}, err)
		})
	})
	if err != nil {
		return nil, err
	}
	closed := make(chan struct{})
	subscription.SetClosedHandler(func(string) { close(closed) })
	stop = sync.OnceFunc(func() {
		if subscription.Unsubscribe() == nil {
			<-closed
		}
		calls.Wait()
		_ = c.conn.FlushTimeout(time.Second) // a caller that gets no answer times out
	})
	if _, err := c.call[wire.Tool](ctx, wire.VerbProvide, tool); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

func (handle ToolHandler) answer(request []byte) (output string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the tool crashed: %v", cause)
		}
	}()
	var call wire.ToolCall
	if err := json.Unmarshal(request, &call); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(call.Timeout*float64(time.Second)))
	defer cancel()
	output, err = handle(ctx, call)
	return strings.ToValidUTF8(output, "\uFFFD"), err
}
