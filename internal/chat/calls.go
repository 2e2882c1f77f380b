package chat

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/modeltext"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// name gives each call a job id and, where the model's is missing or used before, a call id.
func (x *exchange) name(calls []call) {
	used := map[opaque]bool{"": true}
	for _, t := range append(x.store.before(x.turn.ID), x.turn) {
		for _, s := range t.Steps {
			for _, c := range s.Calls {
				used[c.ID] = true
			}
		}
	}
	for i := range calls {
		c := &calls[i]
		for used[c.ID] {
			c.ID = opaque(client.NewID()[:9]) // Mistral takes only nine letters and digits
		}
		used[c.ID], c.Job = true, client.NewID()
	}
}

// run gives every call a result. Calls run together, but for a command or an edit: that runs alone and in
// its place, since it may change what its neighbours see.
func (x *exchange) run(ctx context.Context, calls []call) {
	changes := func(c call) bool {
		return slices.ContainsFunc(x.tools, func(tool wire.Tool) bool { return tool.Name == c.Tool && tool.BuiltIn() && !tool.ReadOnly })
	}
	for len(calls) > 0 {
		n := slices.IndexFunc(calls, changes)
		if n < 0 {
			n = len(calls)
		}
		batch := calls[:max(n, 1)]
		calls = calls[len(batch):]

		held := make([]wire.Result, len(batch))
		var running sync.WaitGroup
		for i := range batch {
			switch c := &batch[i]; {
			case ctx.Err() != nil:
				c.refuse("the user stopped this turn")
			case x.reply.AwaitingApproval != "":
				c.refuse("job " + x.reply.AwaitingApproval + " was awaiting approval")
			default:
				running.Go(func() { held[i] = x.perform(ctx, c) })
			}
		}
		running.Wait()
		for _, job := range held {
			if job.ID != "" {
				x.reply.AwaitingApproval = job.ID
				x.notify(fmt.Sprintf("Job %s awaits approval: %s Send another message once an operator has decided.", job.ID, job.Message))
			}
		}
	}
}

func (c *call) refuse(reason string) {
	c.Job, c.Result, c.Settled = "", "Not run: "+reason+".", true
}

func (x *exchange) record(c *call, result wire.Result) {
	c.Result, c.Settled = x.model.scrub(modeltext.Result(result)), result.Settled()
}

// perform runs one call. If it does not wait for an approval, it returns the job that needs it.
func (x *exchange) perform(ctx context.Context, c *call) (held wire.Result) {
	arguments, err := c.object()
	if err != nil {
		c.refuse(fmt.Sprintf("the arguments must be one JSON object (%v); you sent: %s", err, clip(c.Arguments, stubBytes)))
		x.emit(Event{Type: EventNotice, Text: fmt.Sprintf("The model called %s with arguments that are not a JSON object.", functionName(c.Tool))})
		return held
	}
	in := wire.Intent{ID: c.Job, Action: wire.ActionCallTool, Tool: c.Tool, Arguments: arguments, Session: x.store.session}
	x.emit(Event{Type: EventCall, Job: c.Job, Tool: in.Tool, Arguments: string(arguments)})

	// A submission is seen through, or a cancellation could overtake it.
	submitting, cancel := context.WithTimeout(context.WithoutCancel(ctx), rpc.Timeout)
	defer cancel()
	job, err := x.client.Submit(submitting, in, append(slices.Clip(x.in.Options), client.WithTurn(x.turn.ID))...)
	var result wire.Result
	if err == nil {
		result, held, err = x.follow(ctx, job)
	}
	if ctx.Err() != nil && !result.Settled() {
		cancelling, cancel := context.WithTimeout(context.WithoutCancel(ctx), windUpTime)
		defer cancel()
		held = wire.Result{}
		result, err = x.client.Cancel(cancelling, c.Job)
	}
	if err != nil {
		c.Result = fmt.Sprintf("[job %s] Its outcome is not known: %v", c.Job, err)
		x.emit(Event{Type: EventNotice, Text: c.Result})
		return held
	}
	x.record(c, result)
	x.emit(Event{Type: EventResult, Job: c.Job, Result: &result})
	return held
}

// follow passes a job's frames on until it has settled, or is held up by an approval that is not waited for.
func (x *exchange) follow(ctx context.Context, job *client.Job) (result, held wire.Result, err error) {
	for frame, err := range job.Frames(ctx) {
		if err != nil {
			return result, held, err
		}
		if frame.Result != nil {
			return *frame.Result, held, nil
		}
		x.emit(Event{Type: EventFrame, Job: job.ID(), Frame: &frame})
		if !x.in.Wait {
			held = x.awaited(ctx, job.ID(), frame)
		}
		if frame.Background || held.ID != "" {
			result, err = x.client.Get(ctx, job.ID())
			return result, held, err
		}
	}
	return result, held, nil
}

// awaited returns the job whose approval this one waits for: itself, one before it in the session, or none.
func (x *exchange) awaited(ctx context.Context, id string, frame wire.Frame) wire.Result {
	candidates := []string{id}
	if frame.Behind != "" {
		candidates = []string{frame.Behind}
		x.store.unsettled(func(c *call) { candidates = append(candidates, c.Job) })
	} else if frame.Status != wire.StatusAwaitingApproval {
		return wire.Result{}
	}
	for _, candidate := range candidates {
		if now, err := x.client.Get(ctx, candidate); err == nil && now.Status == wire.StatusAwaitingApproval {
			return now
		}
	}
	return wire.Result{}
}

func (h *history) unsettled(visit func(*call)) {
	for _, t := range h.Turns {
		for _, s := range t.Steps {
			for i := range s.Calls {
				if !s.Calls[i].Settled {
					visit(&s.Calls[i])
				}
			}
		}
	}
}

// catchUp fetches the results that earlier turns did not see, having ended at an approval or in a crash.
func (x *exchange) catchUp(ctx context.Context) error {
	found := map[string]wire.Result{}
	x.store.unsettled(func(c *call) {
		if result, err := x.client.Get(ctx, c.Job); err == nil { // else it stays unknown
			found[c.Job] = result
		}
	})
	if len(found) == 0 {
		return nil
	}
	return x.store.update(ctx, func(h *history) {
		h.unsettled(func(c *call) {
			if result, ok := found[c.Job]; ok {
				x.record(c, result)
				c.Result = clip(c.Result, x.budget/4/len(found))
			}
		})
	})
}
