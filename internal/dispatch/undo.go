package dispatch

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/intent"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/wire"
)

// headerWarrant marks an intent as an operator's. An agent can set any header, so this one is signed.
const headerWarrant = "Sluice-Warrant"

func (d *Dispatcher) warrant(operator string, s *submission) string {
	mac := hmac.New(sha256.New, []byte(d.registry.Key))
	fmt.Fprintln(mac, operator, s.agent, s.id, string(s.text))
	return fmt.Sprintf("%s.%x", operator, mac.Sum(nil))
}

// warrantor returns the operator who submitted an intent, or "".
func (d *Dispatcher) warrantor(s *submission) string {
	given := s.header.Get(headerWarrant)
	if operator, _, ok := strings.Cut(given, "."); ok && hmac.Equal([]byte(given), []byte(d.warrant(operator, s))) {
		return operator
	}
	return ""
}

// takeBack submits an undo that is filed under the agent but bound by none of its limits, so that
// it works on an agent that has been paused, revoked or shut out.
func (d *Dispatcher) takeBack(ctx context.Context, operator string, order ops.Undoing) (wire.Result, error) {
	if _, err := d.lookup(ctx, order.Agent, order.ID); err != nil {
		return wire.Result{}, err
	}
	in := wire.Intent{Action: wire.ActionUndo, Job: order.ID, Since: order.Since, Apply: order.Apply, Reason: "asked for by operator " + operator}
	text, err := json.Marshal(in)
	if err != nil {
		return wire.Result{}, err
	}
	undo := &submission{agent: order.Agent, id: client.NewID(), text: text, header: nats.Header{}}
	undo.header.Set(headerWarrant, d.warrant(operator, undo))
	if err := d.audit(ctx, operator, "undo", order.Agent+"/"+order.ID, intent.Describe(in)+", as job "+undo.id); err != nil {
		return wire.Result{}, err
	}
	d.tasks.Go(func() { d.expedite(undo.agent, undo.id) })
	return d.submit(ctx, undo, atOnce)
}

// expedite reviews an intent that may not be delivered, because its agent has [bus.MaxOpenJobs]
// ahead of it. If this dispatcher stops first, the intent waits its turn.
func (d *Dispatcher) expedite(agent, id string) {
	const usualDelivery = 250 * time.Millisecond
	for pause, finished := usualDelivery, false; !finished; pause = min(2*pause, bus.ReviewInterval) {
		select {
		case <-d.ctx.Done():
			return
		case <-time.After(pause):
		}
		err := d.contain(func() error {
			ctx, cancel := context.WithTimeout(d.ctx, stepTimeout)
			defer cancel()
			s, err := d.stored(ctx, agent, id, 1)
			if err == nil {
				_, finished, err = d.advance(ctx, s, false)
			}
			return err
		})
		// It may not have been stored yet.
		finished = finished || errors.Is(err, errFault) || errors.Is(err, jetstream.ErrMsgNotFound) && pause == bus.ReviewInterval
	}
}

// undoTarget returns the first job that an undo would take back.
func (d *Dispatcher) undoTarget(ctx context.Context, s *submission) (ledger.Event, error) {
	target, err := d.ledger.Last(ctx, s.agent, s.intent.Job)
	switch {
	case errors.Is(err, ledger.ErrUnknown):
		return target, refuse(wire.StatusInvalid, "agent %s has no job %s", s.agent, s.intent.Job)
	case err != nil || target.Applied():
		return target, err
	case !target.Status.Final():
		return target, refuse(wire.StatusFailed, "job %s has not ended; wait for it, or cancel it", target.ID)
	case !s.intent.Since:
		return target, refuse(wire.StatusFailed, "job %s applied no changes, so there is nothing to undo", target.ID)
	}
	later, err := d.ledger.FirstAppliedAfter(ctx, target)
	if errors.Is(err, ledger.ErrUnknown) {
		return target, refuse(wire.StatusFailed, "neither job %s nor a later one applied changes, so there is nothing to undo", target.ID)
	}
	return later, err
}
