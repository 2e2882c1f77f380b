package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// An attempt gets twice the time of the one before, so that a slow server is not taken for a silent one.
	firstAttempt   = time.Second
	longestAttempt = 4 * time.Second
	attemptPause   = 100 * time.Millisecond
	// electionLimit outlasts the election of a new leader, which takes up to 9 seconds.
	electionLimit = 15 * time.Second
)

// Insist sends a request, which must be safe to repeat, until JetStream answers it. A cluster drops
// requests while it changes leader, and a server while it reloads its users. If ctx has no deadline, it
// gives up after one election.
func Insist[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, electionLimit)
		defer cancel()
	}
	for limit := firstAttempt; ; limit = min(2*limit, longestAttempt) {
		attempt, cancel := context.WithTimeout(ctx, limit)
		reply, err := request(attempt)
		if cancel(); !unanswered(err) {
			return reply, err
		}
		select {
		case <-ctx.Done():
			return reply, err
		case <-time.After(attemptPause):
		}
	}
}

// unanswered reports whether a request failed for want of a leader, and not on its merits.
func unanswered(err error) bool {
	const noPeers, noLeader, streamOffline = 10005, 10008, 10118
	if failure, ok := errors.AsType[*jetstream.APIError](err); ok {
		return failure.ErrorCode == noPeers || failure.ErrorCode == noLeader || failure.ErrorCode == streamOffline
	}
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse)
}

// Next returns a stream's first message on subject from seq on, or [jetstream.ErrMsgNotFound].
func Next(ctx context.Context, stream jetstream.Stream, subject string, seq uint64) (*jetstream.RawStreamMsg, error) {
	return Insist(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetMsg(ctx, seq, jetstream.WithGetMsgSubject(subject))
	})
}

// Last returns a stream's last message on subject, or [jetstream.ErrMsgNotFound].
func Last(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.RawStreamMsg, error) {
	return Insist(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetLastMsgForSubject(ctx, subject)
	})
}

// Subjects returns the subjects under filter on which a stream has messages, with their numbers.
func Subjects(ctx context.Context, js jetstream.JetStream, stream, filter string) (map[string]uint64, error) {
	return Insist(ctx, func(ctx context.Context) (map[string]uint64, error) {
		handle, err := js.Stream(ctx, stream) // Info on a shared handle would race with its readers
		if err != nil {
			return nil, err
		}
		info, err := handle.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err != nil {
			return nil, err
		}
		return info.State.Subjects, nil
	})
}
