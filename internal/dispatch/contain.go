package dispatch

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

var errFault = errors.New("a fault in Sluice kept it from handling this; the dispatcher's log has the details for a bug report")

// contain turns a panic into errFault. An intent is delivered until its job ends, so one that
// caused a panic would otherwise bring down every dispatcher, again and again.
func (d *Dispatcher) contain(work func() error) (err error) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		if _, safe := cause.(runtime.Error); !safe { // another value may quote the intent
			cause = fmt.Sprintf("a panic of type %T", cause)
		}
		d.Log.Error("a fault in Sluice", "cause", cause, "stack", string(debug.Stack()))
		err = errFault
	}()
	return work()
}

// giveUp ends the job of an intent that caused a panic. It keeps nothing of the text, which may
// not have been redacted. A job that is running is left to its worker.
func (d *Dispatcher) giveUp(ctx context.Context, msg jetstream.Msg, s *submission) error {
	event, err := d.ledger.Last(ctx, s.agent, s.id)
	if errors.Is(err, ledger.ErrUnknown) {
		event, err = ledger.Event{Agent: s.agent, ID: s.id, TraceID: traceID(""), Submitted: s.time.UTC(), Intake: s.sequence, Sensitive: true}, nil
		_ = d.contain(func() error { // without a digest, a repeat is refused as another intent
			event.Digest = s.digest()
			return nil
		})
	}
	if err == nil && s.made(event) && !event.Status.Final() {
		if event.Status == wire.StatusRunning {
			return errFault
		}
		err = d.end(ctx, &event, wire.StatusFailed, "nothing was applied: "+errFault.Error())
	}
	if err != nil {
		return err
	}
	return d.release(ctx, msg, s, true)
}
