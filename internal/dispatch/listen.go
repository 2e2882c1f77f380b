package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/wire"
)

const (
	// outputPageBytes is where a page of text ends, at the next frame.
	outputPageBytes = 16 << 10
	maxLineBytes    = 4 << 10
	portPoll        = 25 * time.Millisecond
	// frameLag is how long a frame that was seen live may take to be stored.
	frameLag = 10 * time.Millisecond
)

func seconds(field string, value float64) (time.Duration, error) {
	if value < 0 || value > wire.MaxWait {
		return 0, rpc.Errorf(wire.ErrorBadRequest, "%q must be from 0 to %d seconds", field, wire.MaxWait)
	}
	return time.Duration(value * float64(time.Second)), nil
}

// listen calls look at once, after each of a job's frames and at an interval, until it reports
// that it is done or the time is up. It returns the job as it last was.
func (d *Dispatcher) listen(ctx context.Context, agent, id string, patience, interval time.Duration, look func(ledger.Event) (bool, error)) (ledger.Event, error) {
	if err := wire.CheckName("id", id); err != nil {
		return ledger.Event{}, err
	}
	moved := make(chan struct{}, 1)
	frames, err := d.Conn.Subscribe(wire.ReplySubject(agent, id), func(*nats.Msg) {
		select {
		case moved <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return ledger.Event{}, err
	}
	defer func() { _ = frames.Unsubscribe() }() // fails only if the connection is gone
	deadline := time.Now().Add(patience)
	for pause := frameLag; ; pause = min(2*pause, interval) {
		event, err := d.lookup(ctx, agent, id)
		if err != nil {
			return event, err
		}
		if done, err := look(event); done || err != nil || time.Now().After(deadline) {
			return event, err
		}
		select {
		case <-moved:
			pause = frameLag / 2
			time.Sleep(pause)
		case <-time.After(min(pause, time.Until(deadline))):
		case <-ctx.Done():
			return event, rpc.Errorf(wire.ErrorUnavailable, "this dispatcher stopped waiting; ask again")
		}
	}
}

// read passes a job's stored frames from *next on to take, for as long as it wants more, and moves
// *next past them. It reports whether it has passed the result.
func (d *Dispatcher) read(ctx context.Context, event ledger.Event, next *uint64, take func(wire.Frame) bool) (ended bool, err error) {
	for more := event.Step > 0; more; {
		page, err := d.frames.Replay(ctx, event.Agent, event.ID, *next)
		if err != nil {
			return false, err
		}
		for _, data := range page.Frames {
			frame, err := wire.DecodeFrame(data)
			if err != nil || frame.Result != nil {
				return err == nil, err
			}
			if *next = max(frame.Seq, frame.Through) + 1; !take(frame) {
				return false, nil
			}
		}
		more = page.More
	}
	return false, nil
}

func (d *Dispatcher) output(ctx context.Context, agent string, r wire.OutputRequest) (wire.OutputReply, error) {
	patience, err := seconds("wait", r.Wait)
	if err != nil {
		return wire.OutputReply{}, err
	}
	var text strings.Builder
	reply := wire.OutputReply{Next: max(r.Seq, 1)}
	event, err := d.listen(ctx, agent, r.ID, patience, bus.ReviewInterval, func(event ledger.Event) (bool, error) {
		ended, err := d.read(ctx, event, &reply.Next, func(frame wire.Frame) bool {
			if reply.More = text.Len() >= outputPageBytes; reply.More {
				reply.Next = frame.Seq
			} else if frame.Type == wire.FrameGap {
				text.WriteString("\n[some output is left out here]\n")
			} else {
				text.Write(frame.Data())
			}
			return !reply.More
		})
		return ended || text.Len() > 0, err
	})
	result := event.Result()
	reply.Text, reply.Status, reply.ExitCode, reply.Message = strings.ToValidUTF8(text.String(), "\uFFFD"), result.Status, result.ExitCode, result.Message
	return reply, err
}

// lineFinder looks for text within the lines of two streams that arrive in pieces.
type lineFinder struct {
	wanted, found string
	// open has each stream's unfinished line.
	open map[wire.Stream]string
}

func (f *lineFinder) take(frame wire.Frame) (more bool) {
	if frame.Type != wire.FrameOutput {
		return true
	}
	text := f.open[frame.Stream] + string(frame.Data())
	for line := range strings.Lines(text) {
		if line = textsafe.Plain(line); strings.Contains(line, f.wanted) {
			f.found = strings.ToValidUTF8(line, "\uFFFD")
			return false
		}
	}
	f.open[frame.Stream] = text[max(strings.LastIndexByte(text, '\n')+1, len(text)-maxLineBytes):]
	return true
}

func (d *Dispatcher) waitFor(ctx context.Context, agent string, r wire.WaitRequest) (wire.WaitReply, error) {
	patience, err := seconds("timeout", cmp.Or(r.Timeout, wire.DefaultWait))
	switch {
	case err != nil:
		return wire.WaitReply{}, err
	case r.Port != 0 && r.Line != "":
		return wire.WaitReply{}, rpc.Errorf(wire.ErrorBadRequest, `give "port" or "line", not both`)
	case r.Port < 0 || r.Port > 65535:
		return wire.WaitReply{}, rpc.Errorf(wire.ErrorBadRequest, `"port" must be from 1 to 65535`)
	case len(r.Line) > maxLineBytes/2 || strings.Contains(r.Line, "\n"):
		return wire.WaitReply{}, rpc.Errorf(wire.ErrorBadRequest, `"line" must be part of one line, of at most %d bytes`, maxLineBytes/2)
	}
	var reply wire.WaitReply
	var ports []int
	finder, next := lineFinder{wanted: r.Line, open: map[wire.Stream]string{}}, max(r.Seq, 1)
	awaited, interval := "ended", bus.ReviewInterval
	if r.Port != 0 {
		awaited, interval = fmt.Sprintf("opened port %d", r.Port), portPoll
	} else if r.Line != "" {
		awaited = "printed that line"
	}
	event, err := d.listen(ctx, agent, r.ID, patience, interval, func(event ledger.Event) (ended bool, err error) {
		switch ended = event.Status.Final(); {
		case r.Line != "":
			ended, err = d.read(ctx, event, &next, finder.take)
			reply.Ready, reply.Line, reply.Next = finder.found != "", textsafe.Shorten(strings.TrimRight(finder.found, "\r\n"), maxLineBytes), next
		case r.Port == 0:
			reply.Ready = ended
		case !event.Background:
			_, err = d.runningBackground(ctx, agent, r.ID)
		case event.Status == wire.StatusRunning:
			ports, _ = d.ports(ctx, "", ops.Job{Agent: agent, ID: r.ID}) // it may be starting or ending
			reply.Ready = slices.Contains(ports, r.Port)
		}
		return reply.Ready || ended, err
	})
	switch reply.Status = event.Status; {
	case reply.Ready:
		reply.Message = fmt.Sprintf("job %s has %s", r.ID, awaited)
	case event.Status.Final():
		reply.Message = fmt.Sprintf("job %s ended (%s) before it had %s; read its output", r.ID, event.Status, awaited)
	default:
		reply.Message = fmt.Sprintf("job %s is %s, and has not %s within %s", r.ID, event.Status, awaited, patience)
		if len(ports) > 0 {
			reply.Message += fmt.Sprintf("; it listens on %v", ports)
		}
	}
	return reply, err
}
