// Package frames sends a job's frames to its reply subject, and replays them.
package frames

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/wire"
)

const (
	pageBytes  = 512 << 10
	pageFrames = 1000
	// inFlight is how long after its ledger event a frame may still be on its way to the store.
	inFlight = time.Second
)

// Frames is safe for concurrent use.
type Frames struct {
	bus    *bus.Bus
	ledger *ledger.Ledger
}

// New returns the frames on a bus.
func New(b *bus.Bus) *Frames { return &Frames{bus: b, ledger: ledger.New(b)} }

// Send publishes a numbered frame or result. It never waits for a client, and may lose the frame:
// a replay then has a gap in its place.
func (f *Frames) Send(agent, id string, frame any) {
	_ = f.bus.Conn.Publish(wire.ReplySubject(agent, id), encode(frame))
}

// Tell sends the frame for the status that a stored event entered.
func (f *Frames) Tell(event ledger.Event) { f.Send(event.Agent, event.ID, frameOf(event)) }

func frameOf(event ledger.Event) any {
	if event.Status.Final() {
		return event.Result()
	}
	return wire.Frame{Type: wire.FrameStatus, Seq: event.Frame, Status: event.Status, Message: event.Message, Background: event.Detached, Behind: event.Behind}
}

func encode(frame any) jsontext.Value {
	data, _ := json.Marshal(frame, jsontext.AllowInvalidUTF8(true)) // plain data cannot fail
	return data
}

// stored is a frame in the store. The zero value is no frame.
type stored struct {
	Seq      uint64         `json:"seq"`
	Type     wire.FrameType `json:"type"`
	data     []byte
	position uint64
}

func decode(msg *jetstream.RawStreamMsg, err error) (stored, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return stored{}, nil
	}
	if err != nil {
		return stored{}, err
	}
	frame := stored{data: append([]byte{}, msg.Data...), position: msg.Sequence}
	if json.Unmarshal(msg.Data, &frame) != nil {
		frame.Seq = 0 // so a replay passes over it
	}
	return frame, nil
}

// LastSeq returns the number of a job's last stored frame, or zero.
func (f *Frames) LastSeq(ctx context.Context, agent, id string) (uint64, error) {
	last, err := decode(bus.Last(ctx, f.bus.Frames, wire.ReplySubject(agent, id)))
	return last.Seq, err
}

// CatchUp counts the output that a job's worker has sent since its last event, for whoever takes
// the next step in that worker's place.
func (f *Frames) CatchUp(ctx context.Context, event *ledger.Event) error {
	if event.Kind != ledger.Streaming {
		return nil
	}
	sent, err := f.LastSeq(ctx, event.Agent, event.ID)
	event.Frame = max(event.Frame, sent)
	return err
}

func (f *Frames) from(ctx context.Context, subject string, position uint64) (stored, error) {
	return decode(bus.Next(ctx, f.bus.Frames, subject, position))
}

// seek returns the first stored frame numbered seq or higher, by bisection.
func (f *Frames) seek(ctx context.Context, subject string, seq uint64) (stored, error) {
	low, err := f.from(ctx, subject, 1)
	if err != nil || low.data == nil || low.Seq >= seq {
		return low, err
	}
	found, err := decode(bus.Last(ctx, f.bus.Frames, subject))
	if err != nil || found.Seq < seq {
		return stored{}, err
	}
	for start, end := low.position+1, found.position; start < end; {
		middle := start + (end-start)/2
		frame, err := f.from(ctx, subject, middle)
		if err != nil || frame.data == nil {
			return stored{}, err
		}
		if frame.Seq >= seq {
			found, end = frame, middle
		} else {
			start = frame.position + 1
		}
	}
	return found, nil
}

// Replay returns a page of a job's frames from seq on, with no hole. Statuses and the result come
// from the ledger if the store has lost them, and a gap frame stands for lost output.
func (f *Frames) Replay(ctx context.Context, agent, id string, seq uint64) (wire.FramesReply, error) {
	history, err := f.ledger.History(ctx, agent, id)
	if err != nil {
		return wire.FramesReply{}, err
	}
	state, subject := history[len(history)-1], wire.ReplySubject(agent, id)
	ended := state.Status.Final()
	page := page{history: history, next: max(seq, 1)}
	if ended {
		page.next = min(page.next, state.Frame)
	}
	frame, err := f.seek(ctx, subject, page.next)
	for ; err == nil && frame.data != nil; frame, err = f.from(ctx, subject, frame.position+1) {
		if ended && frame.Seq >= state.Frame {
			page.fill(state.Frame + 1)
			return page.FramesReply, nil
		}
		if page.More = page.bytes >= pageBytes || len(page.Frames) >= pageFrames; page.More {
			return page.FramesReply, nil
		}
		if frame.Seq >= page.next {
			page.fill(frame.Seq)
			page.add(frame.data, frame.Seq)
		}
	}
	if err == nil && time.Since(state.Time).Abs() > inFlight {
		page.fill(state.Frame + 1)
	}
	return page.FramesReply, err
}

type page struct {
	wire.FramesReply
	history []ledger.Event
	next    uint64
	bytes   int
}

func (p *page) add(data []byte, through uint64) {
	p.Frames, p.bytes, p.next = append(p.Frames, data), p.bytes+len(data), through+1
}

// fill accounts for every frame before the one numbered end.
func (p *page) fill(end uint64) {
	for _, event := range p.history {
		if event.Entered() && p.next <= event.Frame && event.Frame < end {
			p.gap(event.Frame)
			p.add(encode(frameOf(event)), event.Frame)
		}
	}
	p.gap(end)
}

func (p *page) gap(end uint64) {
	if p.next < end {
		p.add(encode(wire.Frame{Type: wire.FrameGap, Seq: p.next, Through: end - 1}), end-1)
	}
}
