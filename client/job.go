package client

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/wire"
)

const (
	// quietInterval is how long silence lasts before stored frames are checked, which is
	// how a result sent during a lost connection is found.
	quietInterval = 2 * time.Second
	// behindInterval is the same while frames are known to be missing.
	behindInterval = 50 * time.Millisecond
	replayTimeout  = 5 * time.Second
)

// Job follows one job's frames. It is for one goroutine and one pass.
type Job struct {
	client *Client
	id     string
	live   chan []byte
	// unsubscribe is nil for an intent that was never sent.
	unsubscribe func()
	// refusal answers an intent that never became a job.
	refusal *wire.Result
	// next is the seq of the frame to deliver next; newest is the highest seen live.
	next, newest uint64
	// behind asks for stored frames before waiting for live ones.
	behind bool
}

func (c *Client) subscribe(id string, seq uint64) (*Job, error) {
	// SubscribeSync would allocate half a megabyte for each job.
	live, closed := make(chan []byte, 8), make(chan struct{})
	subscription, err := c.conn.Subscribe(wire.ReplySubject(c.agent, id), func(msg *nats.Msg) {
		select {
		case live <- msg.Data:
		case <-closed:
		}
	})
	if err != nil {
		return nil, err
	}
	return &Job{client: c, id: id, live: live, next: seq, unsubscribe: sync.OnceFunc(func() {
		close(closed)
		_ = subscription.Unsubscribe() // fails only if the connection is gone
	})}, nil
}

// ID returns the job's id.
func (j *Job) ID() string { return j.id }

// Close stops following the job, which goes on. Frames and Wait close it themselves.
func (j *Job) Close() {
	if j.unsubscribe != nil {
		j.unsubscribe()
	}
}

// Wait returns the job's result or, once a background job has started, its present status.
func (j *Job) Wait(ctx context.Context) (wire.Result, error) {
	var result wire.Result
	for frame, err := range j.Frames(ctx) {
		if err != nil {
			return result, err
		}
		if frame.Result == nil && frame.Background {
			return j.client.Get(ctx, j.id)
		}
		if frame.Result != nil {
			result = *frame.Result
		}
	}
	return result, nil
}

// Frames yields each frame once and in order, across reconnects and restarts. It ends with
// the result frame or with an error.
func (j *Job) Frames(ctx context.Context) iter.Seq2[wire.Frame, error] {
	return func(yield func(wire.Frame, error) bool) {
		defer j.Close()
		if j.refusal != nil {
			yield(wire.Frame{Type: wire.FrameResult, Seq: j.refusal.Seq, Status: j.refusal.Status, Result: j.refusal}, nil)
			return
		}
		for {
			frames, err := j.receive(ctx)
			if err != nil {
				yield(wire.Frame{}, err)
				return
			}
			for _, frame := range frames {
				last := max(frame.Seq, frame.Through)
				if last < j.next && frame.Result == nil {
					continue
				}
				j.next = last + 1
				if !yield(frame, nil) || frame.Result != nil {
					return
				}
			}
		}
	}
}

// receive returns frames that follow on from j.next without a hole, or none.
func (j *Job) receive(ctx context.Context) ([]wire.Frame, error) {
	if j.behind {
		return j.replay(ctx)
	}
	wait := quietInterval
	if j.newest >= j.next {
		wait = behindInterval
	}
	var data []byte
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(wait):
		if j.client.conn.IsClosed() {
			return nil, nats.ErrConnectionClosed
		}
		j.behind = true
		return nil, nil
	case data = <-j.live:
	}
	frame, err := wire.DecodeFrame(data)
	if err != nil {
		return nil, nil // not a frame; a real one that was damaged is replayed
	}
	j.newest = max(j.newest, frame.Seq)
	if frame.Seq > j.next {
		j.behind = true
		return nil, nil
	}
	return []wire.Frame{frame}, nil
}

// replay fetches a page of stored frames. Its failures pass: the job may not be judged yet,
// or the services may be restarting.
func (j *Job) replay(ctx context.Context) ([]wire.Frame, error) {
	ctx, cancel := context.WithTimeout(ctx, replayTimeout)
	defer cancel()
	page, err := j.client.call[wire.FramesReply](ctx, wire.VerbFrames, wire.FramesRequest{ID: j.id, Seq: j.next})
	if j.behind = page.More; err != nil {
		return nil, nil
	}
	frames := make([]wire.Frame, len(page.Frames))
	for i, data := range page.Frames {
		if frames[i], err = wire.DecodeFrame(data); err != nil {
			return nil, err
		}
	}
	return frames, nil
}
