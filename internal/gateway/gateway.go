// Package gateway lets agents in over HTTP, WebSocket and MCP. It keeps no state and has no power
// of its own: each request is a call of package client, in the name of the bearer token's agent.
package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/schemas"
	"github.com/sluice/sluice/wire"
)

const (
	maxBodyBytes = 1 << 20
	// stallTimeout is how long a peer may take to send a body, or to take one write.
	stallTimeout = 30 * time.Second
	// recheckInterval is how soon an open request ends after its token has been revoked.
	recheckInterval = time.Second
)

// Handler serves an authenticated request, for which c acts as the agent. An error that it
// returns becomes the response, unless that has begun.
type Handler func(w http.ResponseWriter, r *http.Request, c *client.Client) error

// Options is what a gateway is made from.
type Options struct {
	// Conn may send requests in any agent's name.
	Conn *nats.Conn
	// Authenticate says whose token this is at present. It is called often.
	Authenticate func(token string) (agent string, ok bool)
	// Rate is each agent's requests a second, and Concurrency how many it may have open.
	Rate, Concurrency int
	// Extra adds routes, by patterns such as "POST /chat".
	Extra map[string]Handler
}

type gateway struct {
	Options
	mu    sync.Mutex
	seats map[string]*seat
}

// seat is what one agent's requests share.
type seat struct {
	agent   string
	client  *client.Client
	limiter *rate.Limiter
	open    chan struct{}
	// errNoRoom is the refusal when open is full.
	errNoRoom error
}

// caller is who sent a request.
type caller struct {
	*seat
	// valid reports whether its token still is.
	valid func() bool
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	found, _ := ctx.Value(callerKey{}).(caller)
	return found
}

// Agent returns the name of the agent whose request a [Handler] serves.
func Agent(ctx context.Context) string { return callerOf(ctx).agent }

var errUnauthorized = &wire.Error{
	Code:    errorUnauthorized,
	Message: "the token is missing, wrong or revoked; send `Authorization: Bearer TOKEN` with the content of agents/NAME.token in the state folder",
}

// Routes returns the gateway's own handlers, by pattern.
func Routes() map[string]Handler {
	routes := apiRoutes()
	routes["GET /v1/ws"] = serveSocket
	mcp := &mcpEndpoint{}
	routes[mcpRoute], routes["DELETE /mcp"] = mcp.post, mcp.end
	return routes
}

// Mount adds the gateway to mux.
func Mount(mux *http.ServeMux, o Options) {
	g := &gateway{Options: o, seats: map[string]*seat{}}
	routes := Routes()
	maps.Copy(routes, o.Extra)
	methods := map[string][]string{}
	for pattern, handle := range routes {
		mux.Handle(pattern, g.guard(handle))
		method, path, _ := strings.Cut(pattern, " ")
		methods[path] = append(methods[path], method)
	}
	for path, allowed := range methods {
		allow := strings.Join(slices.Sorted(slices.Values(allowed)), ", ")
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", allow)
			writeError(w, rpc.Errorf(errorMethod, "%s takes %s", path, allow))
		})
	}
	mux.HandleFunc("/v1/", func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, rpc.Errorf(wire.ErrorNotFound, "there is no such route; /schemas/openapi.json lists them"))
	})
	mux.Handle("GET /schemas/{name}", http.StripPrefix("/schemas", http.FileServerFS(schemas.Files)))
}

func (g *gateway) guard(handle Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		reply := &response{ResponseWriter: w}
		defer reply.allowStall()
		if err := g.admit(reply, r, handle); err != nil && !reply.begun {
			writeError(reply, err)
		} else if err != nil {
			panic(http.ErrAbortHandler) // or a part would pass for the whole
		}
	})
}

func (g *gateway) admit(w http.ResponseWriter, r *http.Request, handle Handler) error {
	token := bearerToken(r)
	agent, ok := g.Authenticate(token)
	if !ok {
		return errUnauthorized
	}
	s, err := g.seat(agent)
	if err != nil {
		return err
	}
	leave, err := s.enter(r.Pattern == cancelRoute)
	if errors.Is(err, s.errNoRoom) && r.Pattern == mcpRoute && cancelsOverMCP(w, r) { // there only the body tells
		leave, err = func() {}, nil
	}
	if err != nil {
		return err
	}
	defer leave()
	who := caller{s, func() bool {
		_, ok := g.Authenticate(token)
		return ok
	}}
	ctx, end := context.WithCancelCause(context.WithValue(r.Context(), callerKey{}, who))
	defer end(nil)
	go every(ctx, recheckInterval, func() {
		if !who.valid() {
			end(errUnauthorized)
		}
	})
	r = r.WithContext(ctx)
	if err := loadBody(w, r); err != nil {
		return err
	}
	if !who.valid() { // the body may have been slow
		return errUnauthorized
	}
	if err = handle(w, r, s.client); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// every calls f at intervals, until ctx ends.
func every(ctx context.Context, interval time.Duration, f func()) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			f()
		}
	}
}

func bearerToken(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return socketToken(r)
}

func (g *gateway) seat(agent string) (*seat, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.seats[agent] == nil {
		c, err := client.New(g.Conn, agent)
		if err != nil {
			return nil, err
		}
		noRoom := rpc.Errorf(errorRateLimited, "agent %s may have %d requests open (http.concurrency); wait until one has ended", agent, g.Concurrency)
		g.seats[agent] = &seat{agent, c, rate.NewLimiter(rate.Limit(g.Rate), g.Rate), make(chan struct{}, g.Concurrency), noRoom}
	}
	return g.seats[agent], nil
}

// enter counts a request against both limits. A cancellation needs no room: it is how an agent makes some.
func (s *seat) enter(cancels bool) (leave func(), err error) {
	if !s.limiter.Allow() {
		return nil, rpc.Errorf(errorRateLimited, "agent %s may send %d requests a second (http.rate); slow down", s.agent, s.limiter.Burst())
	}
	if cancels {
		return func() {}, nil
	}
	select {
	case s.open <- struct{}{}:
		return func() { <-s.open }, nil
	default:
		return nil, s.errNoRoom
	}
}

// loadedBody is a request's body in memory.
type loadedBody struct {
	io.ReadCloser
	data []byte
}

func loadBody(w http.ResponseWriter, r *http.Request) (err error) {
	if _, loaded := r.Body.(loadedBody); loaded {
		return nil
	}
	var data []byte
	if r.ContentLength != 0 && r.ContentLength <= maxBodyBytes {
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(stallTimeout)) // every real connection has deadlines
		if data, err = io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1)); err == nil {
			_ = control.SetReadDeadline(time.Time{})
		}
	}
	if r.ContentLength > maxBodyBytes || len(data) > maxBodyBytes {
		return rpc.Errorf(errorTooLarge, "the body is over the limit of %d MiB", maxBodyBytes>>20)
	}
	if err != nil {
		return rpc.Errorf(wire.ErrorBadRequest, "the body did not arrive: %v", err)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	r.Body = loadedBody{io.NopCloser(bytes.NewReader(data)), data}
	return nil
}

// body returns what a [Handler] was sent, whether or not it has been read.
func body(r *http.Request) []byte {
	loaded, _ := r.Body.(loadedBody)
	return loaded.data
}
