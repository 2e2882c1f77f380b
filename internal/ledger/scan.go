package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
)

const (
	// One pull asks for at most this much. The bytes must exceed the largest message.
	pullRecords = 2048
	pullBytes   = 16 << 20
	pullTimeout = 10 * time.Second
	// A replica that lags is waited for this often.
	lagRetries = 100
	lagDelay   = 20 * time.Millisecond
)

// Scan visits every record on subject whose seq is in [from, through], until visit returns an error.
func (l *Ledger) Scan(ctx context.Context, subject string, from, through uint64, visit func(Record) error) error {
	if from > through {
		return nil
	}
	config := jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	}
	if subject != AnySubject { // a filter makes the server count what matches it
		config.FilterSubject = subject
	}
	consumer, err := bus.Insist(ctx, func(ctx context.Context) (jetstream.Consumer, error) { return l.stream.CreateConsumer(ctx, config) })
	if err != nil {
		return fmt.Errorf("read the ledger: %w", err)
	}
	info := consumer.CachedInfo()
	defer func() {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = l.stream.DeleteConsumer(ctx, info.Name) // it also expires
	}()
	s := scan{conn: l.js.Conn(), api: jetstream.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name, next: from, through: through}
	for idle := 0; s.next <= through; {
		before := s.next
		if err := s.pull(ctx, visit); err != nil {
			return err
		}
		if s.next > before {
			continue
		}
		// The consumer may be on a replica that lags, so only the leader can say that nothing is left.
		left, err := rawRecord(bus.Next(ctx, l.stream, subject, s.next))
		if errors.Is(err, ErrUnknown) || err == nil && left.Seq > through {
			return nil
		}
		if idle++; err != nil || idle > lagRetries {
			return errors.Join(fmt.Errorf("read the ledger: NATS does not deliver record %d", s.next), err)
		}
		time.Sleep(lagDelay)
	}
	return nil
}

// scan makes its own pull requests, since none of the client library's is bounded in both
// messages and bytes, and also returns at once at the end of the stream.
type scan struct {
	conn          *nats.Conn
	api           string
	next, through uint64
	delivered     uint64
}

func (s *scan) pull(ctx context.Context, visit func(Record) error) error {
	answers, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err != nil {
		return err
	}
	defer answers.Unsubscribe() //nolint:errcheck // fails only if the connection is gone
	count := min(s.through-s.next, pullRecords-1) + 1
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, count, pullBytes)
	if err := s.conn.PublishRequest(s.api, answers.Subject, request); err != nil {
		return err
	}
	for ; count > 0 && s.next <= s.through; count-- {
		msg, err := answers.NextMsg(pullTimeout)
		if errors.Is(err, nats.ErrNoResponders) { // word of a new consumer takes a moment to cross a cluster
			return nil
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("read the ledger: %w", err)
		}
		if msg.Reply == "" { // a status: no more for now
			return nil
		}
		meta, err := msg.Metadata()
		if s.delivered++; err != nil || meta.Sequence.Consumer != s.delivered {
			return errors.Join(errors.New("the connection dropped part of the ledger; try again"), err)
		}
		if s.next = meta.Sequence.Stream + 1; meta.Sequence.Stream <= s.through {
			if err := visit(newRecord(meta.Sequence.Stream, meta.Timestamp, msg.Subject, msg.Data)); err != nil {
				return err
			}
		}
	}
	return nil
}
