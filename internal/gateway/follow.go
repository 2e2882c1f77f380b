package gateway

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/wire"
)

// queueInterval is how often a job that waits in its session looks at those before it.
const queueInterval = 250 * time.Millisecond

// heldBehind ends the wait for a job that cannot start until a person has decided on this earlier one.
type heldBehind string

func (h heldBehind) Error() string {
	return fmt.Sprintf("this job is queued behind job %s of its session, which awaits approval; it will run once that one has ended or been cancelled", string(h))
}

// settle follows a job for as long as only machines are at work on it. It returns the result, or
// the status of a job that runs in the background, awaits approval or is queued behind one that
// does. Observe, if not nil, sees the other frames.
func settle(ctx context.Context, c *client.Client, job *client.Job, observe func(wire.Frame)) (wire.Result, error) {
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopWatching := func() {}
	for frame, err := range job.Frames(following) {
		if held, ok := context.Cause(following).(heldBehind); ok && err != nil { //nolint:errorlint // the cause is never wrapped
			now, err := c.Get(ctx, job.ID())
			if now.Status == wire.StatusQueued {
				now.Message = held.Error()
			}
			return now, err
		}
		switch {
		case err != nil:
			return wire.Result{}, err
		case frame.Result != nil:
			return *frame.Result, nil
		case frame.Background, frame.Status == wire.StatusAwaitingApproval:
			// A replayed frame may tell of a wait that is over.
			if now, err := c.Get(ctx, job.ID()); err != nil || now.Settled() || now.Status == wire.StatusAwaitingApproval {
				return now, err
			}
		case frame.Type == wire.FrameStatus:
			if stopWatching(); frame.Behind != "" {
				stopWatching = watchQueue(following, c, job.ID(), stop)
			}
		}
		if observe != nil {
			observe(frame)
		}
	}
	return wire.Result{}, ctx.Err() // Frames ends with a result or an error
}

// watchQueue calls found if a job before id in its session awaits approval, now or later.
func watchQueue(ctx context.Context, c *client.Client, id string, found func(error)) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	look := func() {
		now, _ := c.Get(ctx, id) // it is tried again
		if now.Status != wire.StatusQueued || now.Session == "" {
			return
		}
		jobs, _ := c.Jobs(ctx, now.Session)
		for _, earlier := range jobs {
			if earlier.ID == id {
				return
			}
			if earlier.Status == wire.StatusAwaitingApproval {
				found(heldBehind(earlier.ID))
			}
		}
	}
	go every(ctx, queueInterval, look)
	return stop
}

// await returns a job's status once it has ended or runs in the background, or else after patience.
func await(ctx context.Context, c *client.Client, id string, patience time.Duration, observe func(wire.Frame)) (wire.Result, error) {
	now, err := c.Get(ctx, id)
	if err != nil || now.Settled() || patience <= 0 {
		return now, err
	}
	job, err := c.Attach(ctx, id, now.Seq+1)
	if err != nil {
		return now, err
	}
	waiting, stop := context.WithTimeout(ctx, patience)
	defer stop()
	for frame, err := range job.Frames(waiting) {
		if frame.Result != nil {
			return *frame.Result, nil
		}
		if err != nil || frame.Background {
			break
		}
		if observe != nil {
			observe(frame)
		}
	}
	return c.Get(ctx, id)
}

// resume follows a job from the frame numbered seq. Past the last frame, it gives that one again.
func resume(ctx context.Context, c *client.Client, id string, seq uint64) (job *client.Job, past bool, err error) {
	now, err := c.Get(ctx, id)
	if err != nil {
		return nil, false, err
	}
	if past = now.Status.Final() && seq > now.Seq; past {
		seq = now.Seq
	}
	job, err = c.Attach(ctx, id, seq)
	return job, past, err
}

// payload is a frame as it was on the reply subject.
func payload(frame wire.Frame) any {
	if frame.Result != nil {
		return frame.Result
	}
	return frame
}
