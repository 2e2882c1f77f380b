package ledger

import (
	"context"
	"encoding/json/v2"
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/wire"
)

// faulty is a JetStream that answers each publish as it is told. It holds one message.
type faulty struct {
	jetstream.JetStream
	answers []answer
	stored  *jetstream.RawStreamMsg
}

type answer struct {
	stores bool
	err    error
}

func (f *faulty) Publish(_ context.Context, _ string, data []byte, _ ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	next := f.answers[0]
	if f.answers = f.answers[1:]; next.stores {
		f.stored = &jetstream.RawStreamMsg{Sequence: 7, Data: data}
	}
	return &jetstream.PubAck{Sequence: 7}, next.err
}

type faultyStream struct {
	jetstream.Stream
	*faulty
}

func (f faultyStream) GetMsg(context.Context, uint64, ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	if f.stored == nil {
		return nil, jetstream.ErrMsgNotFound
	}
	return f.stored, nil
}

func TestAppendBelievesOnlyWhatIsStored(t *testing.T) {
	inFlight, wrongSequence := &jetstream.APIError{ErrorCode: 10164}, &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamWrongLastSequence}
	rival, _ := json.Marshal(Event{Nonce: "rival"})
	for name, c := range map[string]struct {
		faulty
		want error
	}{
		"the ack is lost":                           {faulty{answers: []answer{{true, nats.ErrTimeout}, {false, wrongSequence}}}, nil},
		"a rival's write is never committed":        {faulty{answers: []answer{{false, inFlight}, {true, nil}}}, nil},
		"a deposed leader refuses what is stored":   {faulty{answers: []answer{{true, wrongSequence}}}, nil},
		"a deposed leader refuses, and nobody wins": {faulty{answers: []answer{{false, wrongSequence}, {true, nil}}}, nil},
		"a rival wins":                              {faulty{answers: []answer{{false, wrongSequence}}, stored: &jetstream.RawStreamMsg{Data: rival}}, ErrLost},
	} {
		t.Run(name, func(t *testing.T) {
			event := Event{}.Enter(Queued, wire.StatusQueued, "")
			err := (&Ledger{js: &c.faulty, stream: faultyStream{faulty: &c.faulty}}).Append(t.Context(), &event)
			if !errors.Is(err, c.want) || err == nil && event.Revision != 7 {
				t.Errorf("got %v and revision %d, want %v", err, event.Revision, c.want)
			}
		})
	}
}

func TestANewerEventIsNeitherReadNorContinued(t *testing.T) {
	if _, err := decodeEvent([]byte(`{"v": 2, "step": "of another type"}`), 1); !errors.Is(err, ErrNewer) {
		t.Errorf("reading gives %v", err)
	}
	offered := Event{Version: formatVersion + 1, Kind: Queued}.Next(Started)
	if err := new(Ledger).Append(t.Context(), &offered); !errors.Is(err, ErrNewer) {
		t.Errorf("continuing gives %v", err)
	}
}
