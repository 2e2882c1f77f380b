package dispatch

import (
	"bytes"
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// jobWatch notices when a job's status may have changed.
type jobWatch struct {
	id      string
	replies *nats.Subscription
	moved   chan struct{}
	result  atomic.Pointer[wire.Result]
}

func (d *Dispatcher) watch(agent, id string) (w *jobWatch, err error) {
	w = &jobWatch{id: id, moved: make(chan struct{}, 1)}
	w.replies, err = d.Conn.Subscribe(wire.ReplySubject(agent, id), func(msg *nats.Msg) {
		if bytes.HasPrefix(msg.Data, []byte(`{"type":"output"`)) {
			return
		}
		if frame, err := wire.DecodeFrame(msg.Data); err == nil && frame.Result != nil {
			w.result.Store(frame.Result)
		}
		select {
		case w.moved <- struct{}{}:
		default:
		}
	})
	return w, err
}

// next waits for a frame that is not output, or for long enough that one may have been lost. It
// returns the result, if that has been seen.
func (w *jobWatch) next(ctx context.Context) (*wire.Result, error) {
	select {
	case <-w.moved:
	case <-time.After(bus.ReviewInterval):
	case <-ctx.Done():
		return nil, rpc.Errorf(wire.ErrorUnavailable, "this dispatcher stopped waiting, but job %s goes on; ask for it by that id", w.id)
	}
	return w.result.Load(), nil
}

func (w *jobWatch) close() { _ = w.replies.Unsubscribe() } // fails only if the connection is gone
