//go:build linux

package worker

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// ackDelay is how long an agent's last raw intent outlives its job.
const ackDelay = 250 * time.Millisecond

// receipts answers the deliveries of raw intents. If an answer is lost, the next review does the same.
type receipts struct {
	conn *nats.Conn
	// held has each agent's newest receipt.
	held sync.Map
}

// drop removes the raw intent of an ended job, once the agent's next job has ended or a moment has
// passed. JetStream replaces the file of a stream that runs empty, and the next intent would wait for that.
func (r *receipts) drop(agent, receipt string) {
	if previous, ok := r.held.Swap(agent, receipt); ok {
		r.answer(previous.(string), "+ACK")
	}
	time.AfterFunc(ackDelay, func() {
		if r.held.CompareAndDelete(agent, receipt) {
			r.answer(receipt, "+ACK")
		}
	})
}

// review sends a raw intent back to a dispatcher, which has more to do for its job.
func (r *receipts) review(receipt string) { r.answer(receipt, "-NAK") }

func (r *receipts) answer(receipt, answer string) {
	if receipt != "" {
		_ = r.conn.Publish(receipt, []byte(answer))
	}
}
