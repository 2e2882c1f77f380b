package dispatch

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// maxRequests bounds one caller's requests in progress on one dispatcher.
const maxRequests = 1024

func (d *Dispatcher) serve() error {
	for subject, verbs := range map[string]map[string]rpc.Handler{
		"sluice.api.*.*": d.agentVerbs(),
		"sluice.ops.*.*": d.operatorVerbs(),
	} {
		api, err := d.Conn.QueueSubscribe(subject, "dispatchers", func(msg *nats.Msg) { d.answer(verbs, msg) })
		if err != nil {
			return err
		}
		d.apis = append(d.apis, api)
	}
	return d.Conn.Flush()
}

// answer serves a request on sluice.<api>.<caller>.<verb>. NATS has checked that the sender may
// use that subject, so the subject is the only thing believed about who is calling.
func (d *Dispatcher) answer(verbs map[string]rpc.Handler, msg *nats.Msg) {
	seat, verb, _ := strings.CutLast(msg.Subject, ".")
	_, caller, _ := strings.CutLast(seat, ".")
	if !wire.ValidName(caller) || !keyring.MayAnswer(caller, msg.Reply) {
		return
	}
	handle, known := verbs[verb]
	if !known {
		rpc.Respond(msg, nil, rpc.Errorf(wire.ErrorBadRequest, "there is no verb %.64q; use one of: %s",
			verb, strings.Join(slices.Sorted(maps.Keys(verbs)), ", ")))
		return
	}
	if !d.requests.enter(seat) {
		rpc.Respond(msg, nil, rpc.Errorf(wire.ErrorUnavailable, "too many requests are in progress, or the dispatcher is stopping; try again"))
		return
	}
	go func() {
		defer d.requests.leave(seat)
		var reply any
		err := d.contain(func() (err error) {
			reply, err = handle(d.ctx, caller, msg)
			return err
		})
		rpc.Respond(msg, reply, err)
	}()
}

// requestGate counts requests in progress, for each caller and in all.
type requestGate struct {
	mu      sync.Mutex
	callers map[string]int
	closed  bool
	all     sync.WaitGroup
}

func (g *requestGate) enter(caller string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || g.callers[caller] >= maxRequests {
		return false
	}
	if g.callers == nil {
		g.callers = map[string]int{}
	}
	g.callers[caller]++
	g.all.Add(1)
	return true
}

func (g *requestGate) leave(caller string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.callers[caller]--; g.callers[caller] == 0 {
		delete(g.callers, caller)
	}
	g.all.Done()
}

func (g *requestGate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
}

func (g *requestGate) wait() { g.all.Wait() }
