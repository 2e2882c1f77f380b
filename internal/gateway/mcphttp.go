package gateway

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"net/http"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

const (
	mcpRoute = "POST /mcp"
	// maxCancelBytes bounds what is read of a request that has no room.
	maxCancelBytes = 4 << 10
	methodCall     = "tools/call"
	methodCancel   = "notifications/cancelled"

	// headerSession names the session of a client's calls.
	headerSession = "Sluice-Session"
	// headerMCPSession is what protocols before 2026-07-28 give back after initialize. It is the
	// alias of a session, so any dispatcher can serve it.
	headerMCPSession = "Mcp-Session-Id"
	mcpSessionPrefix = "mcp-"
)

// NewMCPSession returns an alias for the session of one MCP client.
func NewMCPSession() string { return mcpSessionPrefix + client.NewID() }

// mcpEndpoint is MCP over streamable HTTP.
type mcpEndpoint struct {
	setUp   sync.Once
	handler http.Handler
	// calls holds the exchange of each open mcpCall. Older clients cancel in a request of its own.
	calls sync.Map
}

type mcpCall struct {
	agent, session string
	id             jsonrpc.ID
}

// exchange is one POST.
type exchange struct {
	Origin
	w      http.ResponseWriter
	r      *http.Request
	call   mcpCall
	cancel context.CancelFunc
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange {
	found, _ := ctx.Value(exchangeKey{}).(*exchange)
	return found
}

func (e *mcpEndpoint) post(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	e.setUp.Do(func() {
		server := newMCPServer(func(ctx context.Context) (Origin, error) { return exchangeOf(ctx).Origin, nil })
		e.handler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
			Stateless: true, PropagateRequestCancellation: true, OnRequestSummary: e.note,
			// A rebound page has no token, and the guard would refuse every proxy on this machine.
			DisableLocalhostProtection: true,
		})
	})
	if err := new(http.CrossOriginProtection).Check(r); err != nil {
		return rpc.Errorf(errorForbidden, "%v", err)
	}
	x := &exchange{w: w, r: r, call: mcpCall{agent: Agent(r.Context()), session: r.Header.Get(headerMCPSession)}}
	x.Origin = Origin{Client: c, Session: cmp.Or(r.Header.Get(headerSession), x.call.session), Options: IntentOptions(r.Header)}
	if err := wire.CheckName("session", cmp.Or(x.Session, "none")); err != nil {
		return err
	}
	interrupt, cancel := context.WithCancel(context.Background())
	defer cancel()
	x.cancel = cancel
	defer func() { e.calls.CompareAndDelete(x.call, x) }()
	ctx := context.WithValue(context.WithValue(r.Context(), exchangeKey{}, x), interruptKey{}, interrupt)
	e.handler.ServeHTTP(w, r.WithContext(ctx))
	return nil
}

// cancelsOverMCP reports whether a request does nothing but cancel a call or a job.
func cancelsOverMCP(w http.ResponseWriter, r *http.Request) bool {
	var message struct {
		Method string `json:"method"`
		Params struct {
			Name string `json:"name"`
		} `json:"params"`
	}
	if r.ContentLength <= 0 || r.ContentLength > maxCancelBytes || loadBody(w, r) != nil || json.Unmarshal(body(r), &message) != nil {
		return false
	}
	return message.Method == methodCancel || message.Method == methodCall && message.Params.Name == toolCancel
}

// note gives clients of the older protocols what the stateless server would not.
func (e *mcpEndpoint) note(ctx context.Context, message mcp.StreamableHTTPRequestSummary) {
	x := exchangeOf(ctx)
	switch {
	case message.Method == "initialize":
		x.w.Header().Set(headerMCPSession, NewMCPSession())
	case x.call.session == "":
	case message.Method == methodCall:
		x.call.id = message.RequestID
		e.calls.Store(x.call, x)
	case message.Method == methodCancel:
		var notice struct {
			Params mcp.CancelledParams `json:"params"`
		}
		_ = json.Unmarshal(body(x.r), &notice) // no call has the id that this leaves
		target := x.call
		target.id, _ = jsonrpc.MakeID(notice.Params.RequestID)
		if open, ok := e.calls.Load(target); ok {
			open.(*exchange).cancel()
		}
	}
}

// end closes the session that initialize gave.
func (*mcpEndpoint) end(w http.ResponseWriter, r *http.Request, c *client.Client) error {
	session := r.Header.Get(headerMCPSession)
	if !strings.HasPrefix(session, mcpSessionPrefix) {
		return rpc.Errorf(wire.ErrorBadRequest, "the header %s must be the one that initialize gave", headerMCPSession)
	}
	if _, err := c.CloseSession(r.Context(), session); err != nil && !rpc.HasCode(err, wire.ErrorNotFound) {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
