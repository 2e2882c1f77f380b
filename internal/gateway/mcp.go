package gateway

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/modeltext"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/tool"
	"github.com/sluice/sluice/internal/version"
	"github.com/sluice/sluice/wire"
)

const (
	// These two tools are no jobs, so they never queue in a session.
	toolAwait  = "await_job"
	toolCancel = "cancel_job"

	maxProgressBytes = 4 << 10
	// progressInterval keeps a client from timing out on a quiet job.
	progressInterval = 10 * time.Second

	instructions = "Sluice runs commands and edits in a sandbox on the project's files. Every call is a job that is judged by policy, " +
		"recorded, and can be undone. A denial says what to do instead. Some jobs wait for a person's approval, which you cannot give: " +
		"tell the user, then call " + toolAwait + "."
)

// Origin is who makes an MCP call, and where it acts.
type Origin struct {
	Client *client.Client
	// Session is the one that calls run in. Without it, each call may name one in an argument.
	Session string
	// Workspace may be left to the session or the agent.
	Workspace string
	Options   []client.Option
}

// newMCPServer serves the tools that the role of each request's origin has at that moment.
func newMCPServer(origin func(context.Context) (Origin, error)) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "sluice", Version: version.String()}, &mcp.ServerOptions{
		Instructions: instructions, Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			switch request := request.(type) {
			case *mcp.ListToolsRequest:
				o, err := origin(ctx)
				if err != nil {
					return nil, err
				}
				return o.list(ctx)
			case *mcp.CallToolRequest:
				ctx, done := interruptible(ctx)
				defer done()
				var result wire.Result
				o, err := origin(ctx)
				if err == nil {
					result, err = o.call(ctx, request)
				}
				return toolResult(result, err), nil
			}
			return next(ctx, method, request)
		}
	})
	return server
}

// ServeMCP speaks MCP on standard input and output, until the input or ctx ends. Origin is asked
// for each request. Calls that are open at the end are cancelled.
func ServeMCP(ctx context.Context, origin func(context.Context) (Origin, error)) error {
	ctx = context.WithValue(ctx, interruptKey{}, ctx)
	err := newMCPServer(origin).Run(ctx, &mcp.StdioTransport{})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// interruptKey holds a context whose end ends a call. The SDK passes on only a context's values.
type interruptKey struct{}

func interruptible(ctx context.Context) (_ context.Context, done func()) {
	interrupt, ok := ctx.Value(interruptKey{}).(context.Context)
	if !ok {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(interrupt, cancel)
	return ctx, func() {
		detach()
		cancel()
	}
}

var ownTools = sync.OnceValue(func() []*mcp.Tool {
	const id = `"job": {"type": "string", "description": "The job's id."}`
	return []*mcp.Tool{{
		Name: toolAwait,
		Description: "Wait for a job that awaits a person's approval, or is queued behind one, and get its result. " +
			"If it still waits when the time is up, you get its status and may call again. This cannot approve anything.",
		InputSchema: jsontext.Value(`{"type": "object", "required": ["job"], "additionalProperties": false, "properties": {` + id +
			fmt.Sprintf(`, "timeout": {"type": "number", "minimum": 0, "maximum": %d, "default": %d, "description": "Seconds to wait."}}}`, wire.MaxWait, wire.DefaultWait)),
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
	}, {
		Name:        toolCancel,
		Description: "Withdraw a job that awaits approval, is queued or is running. Nothing of it is applied, and the calls behind it can run.",
		InputSchema: jsontext.Value(`{"type": "object", "required": ["job"], "additionalProperties": false, "properties": {` + id + `}}`),
		Annotations: &mcp.ToolAnnotations{IdempotentHint: true, DestructiveHint: new(false)},
	}}
})

// ownTool returns nil for any tool but those two.
func ownTool(name string) *mcp.Tool {
	if at := slices.IndexFunc(ownTools(), func(own *mcp.Tool) bool { return own.Name == name }); at >= 0 {
		return ownTools()[at]
	}
	return nil
}

func (o Origin) callOwn(ctx context.Context, own *mcp.Tool, sent jsontext.Value, observe func(wire.Frame)) (wire.Result, error) {
	var arguments struct {
		Job     string  `json:"job"`
		Timeout float64 `json:"timeout"`
	}
	mended, err := tool.ReadArguments(wire.Tool{Name: own.Name, Schema: own.InputSchema.(jsontext.Value)}, sent)
	if err == nil {
		err = json.Unmarshal(mended, &arguments)
	}
	if err != nil {
		return wire.Result{}, err
	}
	id := strings.TrimSpace(arguments.Job)
	if own.Name == toolCancel {
		return o.Client.Cancel(ctx, id)
	}
	return await(ctx, o.Client, id, duration(arguments.Timeout), observe)
}

func (o Origin) list(ctx context.Context) (mcp.Result, error) {
	tools, err := o.Client.Tools(ctx)
	if err != nil {
		return nil, err
	}
	listed := &mcp.ListToolsResult{CacheScope: "private"}
	for _, t := range tools {
		if ownTool(t.Name) != nil {
			continue
		}
		if o.Session == "" {
			t.Schema = withSessionArgument(t.Schema)
		}
		listed.Tools = append(listed.Tools, &mcp.Tool{
			Name: t.Name, Description: t.Description, InputSchema: t.Schema, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: t.ReadOnly},
		})
	}
	listed.Tools = slices.Concat(listed.Tools, ownTools())
	return listed, nil
}

// sessionArgument is named so that no tool has one like it.
const sessionArgument = "sluice_session"

func withSessionArgument(schema jsontext.Value) jsontext.Value {
	var object struct {
		Properties map[string]jsontext.Value `json:"properties"`
		Rest       jsontext.Value            `json:",embed"`
	}
	if json.Unmarshal(schema, &object) != nil {
		return schema
	}
	if object.Properties == nil {
		object.Properties = map[string]jsontext.Value{}
	}
	object.Properties[sessionArgument] = jsontext.Value(`{"type": "string", "pattern": "^[A-Za-z0-9_-]{1,64}$", "description": ` +
		`"Make up a name that is unique to this conversation, and give it in every call. Only calls with the same name share ` +
		`the working directory, exported variables, /tmp and background jobs."}`)
	extended, err := json.Marshal(object, json.Deterministic(true))
	if err != nil {
		return schema
	}
	return extended
}

// intent turns a call into an intent, in the session that the call or else the origin names.
func (o Origin) intent(params *mcp.CallToolParamsRaw) (wire.Intent, error) {
	in := wire.Intent{Action: wire.ActionCallTool, Tool: params.Name, Session: o.Session, Workspace: o.Workspace}
	var arguments struct {
		Session string         `json:"sluice_session,omitzero"`
		Rest    jsontext.Value `json:",embed"`
	}
	if err := decode(params.Arguments, &arguments); err != nil {
		return in, err
	}
	if in.Session, in.Arguments = cmp.Or(in.Session, arguments.Session), arguments.Rest; len(in.Arguments) == 0 {
		in.Arguments = jsontext.Value("{}")
	}
	return in, nil
}

func (o Origin) call(ctx context.Context, request *mcp.CallToolRequest) (wire.Result, error) {
	observe, stop := reportProgress(ctx, request)
	defer stop()
	in, err := o.intent(request.Params)
	if err != nil {
		return wire.Result{}, err
	}
	if own := ownTool(in.Tool); own != nil {
		return o.callOwn(ctx, own, in.Arguments, observe)
	}
	// A submission that was cut off might be stored, with nobody left who knows its id.
	steady, release := context.WithTimeout(context.WithoutCancel(ctx), rpc.Timeout)
	job, err := o.Client.Submit(steady, in, o.Options...)
	if release(); err != nil {
		return wire.Result{}, err
	}
	result, err := settle(ctx, o.Client, job, observe)
	if err != nil && ctx.Err() != nil {
		return o.Client.Cancel(context.WithoutCancel(ctx), job.ID())
	}
	return result, err
}

// reportProgress tells a client that asks for it of a job's output and statuses.
func reportProgress(ctx context.Context, request *mcp.CallToolRequest) (observe func(wire.Frame), stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return nil, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var mu sync.Mutex
	var count float64
	notify := func(message string) {
		mu.Lock()
		defer mu.Unlock()
		if count++; ctx.Err() == nil { // the result says it all again
			_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: count, Message: message})
		}
	}
	go every(ctx, progressInterval, func() { notify("") })
	return func(frame wire.Frame) {
			if text := cmp.Or(string(frame.Data()), frame.Message); text != "" {
				notify(textsafe.Shorten(text, maxProgressBytes))
			}
		}, func() {
			mu.Lock()
			defer mu.Unlock()
			cancel()
		}
}

func toolResult(r wire.Result, err error) *mcp.CallToolResult {
	if err != nil {
		if errors.Is(err, context.Canceled) {
			err = errors.New("the call was cancelled")
		}
		return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: err.Error()}}}
	}
	text := modeltext.Result(r)
	if r.Status == wire.StatusAwaitingApproval {
		text += fmt.Sprintf("\nOnly a person can approve this, in Sluice's console or with `sluice approvals %s --agent %s`; tell the user.", r.ID, r.Agent)
	}
	if !r.Settled() {
		text += fmt.Sprintf("\nDo not send it again. Call %s with {\"job\": %q} for its result, or %s to withdraw it.", toolAwait, r.ID, toolCancel)
	}
	// Some clients show structured content to the model in place of the text, so programs get _meta.
	return &mcp.CallToolResult{
		IsError: modeltext.Failed(r), Content: []mcp.Content{&mcp.TextContent{Text: text}},
		Meta: mcp.Meta{"sluice/job": map[string]any{"id": r.ID, "status": r.Status, "exit_code": r.ExitCode, "applied": r.Applied}},
	}
}
