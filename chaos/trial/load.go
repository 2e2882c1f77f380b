//go:build linux

package trial

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

const (
	callersPerWorker = 6
	// jobsPerFile keeps the files small, since each job copies those that it appends to.
	jobsPerFile = 200
	// jobLimit is how long a caller waits for one job, through any faults.
	jobLimit = 3 * time.Minute
	// A phase's jobs are spread over at least this long, so that a short run too has load during its faults.
	calmSpread, faultSpread = 2 * time.Second, 6 * time.Second
)

// copies are the folders of a workspace. A job appends the same line to a file in each.
var copies = []string{"one", "two", "three"}

type agent struct {
	*client.Client
	conn *nats.Conn
}

// job is what a caller did and saw.
type job struct {
	agent  string
	intent wire.Intent
	// published is set if the intent goes straight to JetStream, twice, and not through a dispatcher.
	published bool
	// calm is set if the only faults were orderly restarts.
	calm         bool
	acknowledged bool
	result       *wire.Result
}

// newJob returns a job whose line is its id and the time at which that attempt began.
func (r *Trial) newJob(id, agent string, w *worker, file int, before string) *job {
	command := fmt.Sprintf(`set -e; began=$EPOCHREALTIME; %sfor copy in %s; do echo "$SLUICE_JOB $began" >> "$copy/%d"; done`,
		before, strings.Join(copies, " "), file)
	j := &job{agent: agent, intent: wire.Intent{ID: id, Command: command, Workspace: w.Name, Apply: wire.ApplyOnSuccess}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs[id] = j
	return j
}

// drive runs the jobs numbered from first up to end while disturb runs, whose channel is closed
// once the last has been sent. Each workspace has its own callers, so that one worker's trouble
// leaves the others busy.
func (r *Trial) drive(first, end int, calm bool, disturb func(sent <-chan struct{})) {
	spread := faultSpread
	if calm {
		spread = calmSpread
	}
	var taken atomic.Int64
	var all sync.WaitGroup
	began, sent := time.Now(), make(chan struct{})
	allSent := sync.OnceFunc(func() { close(sent) })
	next := func() (n int, more bool) {
		n = int(taken.Add(1)) - 1
		return first + n, first+n < end && r.ctx.Err() == nil && !r.T.Failed()
	}
	for i := range callersPerWorker * len(r.workers) {
		all.Go(func() {
			defer allSent()
			for n, more := next(); more; n, more = next() {
				time.Sleep(time.Until(began.Add(spread * time.Duration(n-first) / time.Duration(end-first))))
				dice := rand.New(rand.NewPCG(r.Seed, uint64(n)))
				// One job in ten is slow, and another has sent output, after which it cannot be retried.
				before := [10]string{"sleep 0.03; ", "echo begun; sleep 0.03; "}[dice.IntN(10)]
				j := r.newJob(fmt.Sprint("job-", n), agents[dice.IntN(len(agents))], r.workers[i%len(r.workers)], n/jobsPerFile, before)
				j.published, j.calm = dice.IntN(4) == 0, calm
				r.await(j, r.send(j))
			}
		})
	}
	all.Go(func() { disturb(sent) })
	all.Wait()
}

// send repeats an intent under its id until it is acknowledged, as a careful client does.
func (r *Trial) send(j *job) (frames *client.Job) {
	ctx, cancel := context.WithTimeout(r.ctx, jobLimit)
	defer cancel()
	a := r.clients[j.agent]
	r.until(ctx, func(ctx context.Context) bool {
		var err error
		if !j.published {
			frames, err = a.Submit(ctx, j.intent)
			j.acknowledged = err == nil
		} else if r.publish(ctx, j) {
			r.publish(ctx, j) // which must not run it again
			frames, _ = a.Attach(ctx, j.intent.ID, 1)
		}
		return frames != nil
	})
	return frames
}

func (r *Trial) publish(ctx context.Context, j *job) bool {
	js, err := jetstream.New(r.clients[j.agent].conn)
	stacktest.Must(r.T, err)
	text, err := json.Marshal(j.intent)
	stacktest.Must(r.T, err)
	_, err = js.Publish(ctx, wire.IntentSubject(j.agent, j.intent.ID), text)
	j.acknowledged = j.acknowledged || err == nil
	return err == nil
}

func (r *Trial) await(j *job, frames *client.Job) {
	if frames == nil {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, jobLimit)
	defer cancel()
	if result, err := frames.Wait(ctx); err == nil {
		j.result = &result
	}
}
