//go:build linux

package trial

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/sandbox/docker/dockertest"
	"github.com/sluice/sluice/internal/stacktest"
)

// Evidence is what a run has left, each part read from where it is stored.
type Evidence struct {
	// jobs is what the callers saw, and events what the ledger says, by id.
	jobs   map[string]*job
	events map[string][]ledger.Event
	// open counts the raw intents that are still delivered.
	open int
	// records and copiedRecords have a line for each record in the ledger and in ClickHouse, and
	// copiedJobs for each row of its jobs.
	records, copiedRecords, copiedJobs []string
	// files has the content of each workspace's files, by path.
	files map[string]map[string]string

	processes, mounts, cgroups, containers []string
}

// last returns a job's state, or the zero event.
func (e *Evidence) last(id string) ledger.Event {
	if events := e.events[id]; len(events) > 0 {
		return events[len(events)-1]
	}
	return ledger.Event{}
}

// Gather reads the evidence as it is now.
func (r *Trial) Gather() *Evidence {
	e := &Evidence{jobs: r.jobs, events: map[string][]ledger.Event{}, files: map[string]map[string]string{}}
	var err error
	e.open, err = r.openIntents(r.ctx)
	stacktest.Must(r.T, err)
	bounds, err := r.ledger().Bounds(r.ctx)
	stacktest.Must(r.T, err)
	stacktest.Must(r.T, r.ledger().Scan(r.ctx, ledger.AnySubject, 1, bounds.Last, func(record ledger.Record) error {
		e.records = append(e.records, fmt.Sprintf("%d\t%s\t%X", record.Seq, record.Subject, sha256.Sum256(record.Data)))
		event, err := record.Event()
		if _, id, isJob := record.Job(); isJob {
			e.events[id] = append(e.events[id], event)
		}
		return err
	}))
	e.copiedRecords = r.query("SELECT seq, subject, hex(SHA256(data)) FROM records FINAL")
	e.copiedJobs = r.query("SELECT agent, id, status, applied, attempts FROM jobs")
	for _, w := range r.workers {
		e.files[w.Name] = r.readTree(w.folder)
	}

	e.processes, e.cgroups = r.belonging.left()
	mounts, err := mountinfo.GetMounts(nil)
	stacktest.Must(r.T, err)
	for _, mount := range mounts {
		below := func(dir string) bool { return mount.Mountpoint != dir && pathtree.Within(dir, mount.Mountpoint) }
		if below(r.Dir) || below(r.workerDisk.Dir) || strings.Contains(mount.VFSOptions, r.Dir) {
			e.mounts = append(e.mounts, mount.Mountpoint)
		}
	}
	if r.docker != nil {
		e.containers = strings.Fields(r.runDocker("ps", "--all", "--quiet") + r.runDocker("volume", "ls", "--quiet"))
	}
	return e
}

func (r *Trial) runDocker(args ...string) string {
	return stacktest.Succeed(r.T, dockertest.Command(r.docker.Host, args...))
}

// openIntents counts those that dispatchers have yet to let go of. The streams can hold more for
// a few minutes, until NATS finds the removals that were lost with a leader.
func (r *Trial) openIntents(ctx context.Context) (open int, err error) {
	for _, agent := range agents {
		consumer, err := bus.Insist(ctx, func(ctx context.Context) (jetstream.Consumer, error) {
			return r.JS.Consumer(ctx, bus.IntakeName(agent), bus.IntakeConsumer)
		})
		if err != nil {
			return 0, err
		}
		open += consumer.CachedInfo().NumAckPending + int(consumer.CachedInfo().NumPending)
	}
	return open, nil
}

func (r *Trial) query(sql string) []string {
	rows, err := r.house.Query(database, sql)
	stacktest.Must(r.T, err)
	return slices.DeleteFunc(strings.Split(rows, "\n"), func(row string) bool { return row == "" })
}

// readTree also lists, with no content, each folder that the run did not make.
func (r *Trial) readTree(root string) map[string]string {
	files := map[string]string{}
	stacktest.Must(r.T, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." || slices.Contains(copies, path) {
			return err
		}
		var content []byte
		if !entry.IsDir() {
			content, err = os.ReadFile(filepath.Join(root, path))
		}
		files[path] = string(content)
		return err
	}))
	return files
}
