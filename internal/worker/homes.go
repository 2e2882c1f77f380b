//go:build linux

package worker

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/loopback"
	"github.com/sluice/sluice/internal/session"
	"github.com/sluice/sluice/internal/workspace"
)

const (
	// sessionWarmFor is how long sandboxes are kept ready for a session's next command.
	sessionWarmFor = time.Minute
	// homeSweepInterval is how soon the folder of a session that has expired is removed.
	homeSweepInterval = 10 * time.Minute
	homeSlack         = 256 << 10
	// A folder with no more entries than this is measured in a fraction of a job's time.
	smallHome = 100
)

// home is a session's folder on this worker, while jobs use it and for a while after.
type home struct {
	dir      string
	loopback loopback.Loopback
	// The homes' lock guards these. Dropped is set if the session was closed under a job.
	jobs     int
	released time.Time
	dropped  bool

	mu sync.Mutex
	// size was measured when the disk had this much free.
	size, free int64
	entries    int
	measured   time.Time
	overflowed atomic.Bool
}

// learnSize measures a folder whose size is not known, so that a job is not blamed for what it finds there.
func (h *home) learnSize(ctx context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.measured.IsZero() {
		h.walk(ctx)
	}
}

// measure returns the folder's size, and whether it has grown. A large folder is walked only if the
// disk has lost free space or, since others may free as much as it takes, long after the last time.
func (h *home) measure(ctx context.Context) (size int64, grown bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.entries > smallHome && time.Since(h.measured) < sessionWarmFor {
		free := freeSpace(h.dir)
		if h.free = max(h.free, free); h.free-free < homeSlack {
			return h.size, false
		}
	}
	before := h.size
	h.walk(ctx)
	return h.size, h.size > before+homeSlack/2
}

func (h *home) walk(ctx context.Context) {
	h.free = freeSpace(h.dir)
	h.size, h.entries = diskUsage(ctx, h.dir)
	h.measured = time.Now()
}

// empty leaves the two folders in place, since sandboxes have them mounted.
func (h *home) empty() {
	trash := filepath.Join(h.dir, "trash")
	for _, folder := range []string{sandbox.HomeFolder, sandbox.TmpFolder} {
		_ = moveContent(filepath.Join(h.dir, folder), trash) // what is left is found at the next measuring
	}
	_ = workspace.RemoveAll(trash)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.size, h.entries, h.measured = 0, 0, time.Time{}
}

// homes keeps each session's $HOME, /tmp and hidden variables.
type homes struct {
	root     string
	sessions *session.Store

	mu    sync.Mutex
	known map[string]*home
}

func (h *homes) path(name string) string { return filepath.Join(h.root, filepath.Base(name)) }

// use returns a session's folder, made if need be, and keeps it until release.
func (h *homes) use(name string) (_ *home, release func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	used := h.known[name]
	if used == nil {
		used = &home{dir: h.path(name)}
		for _, folder := range []string{sandbox.HomeFolder, sandbox.TmpFolder} {
			if err := os.MkdirAll(filepath.Join(used.dir, folder), 0o700); err != nil {
				return nil, nil, err
			}
		}
		h.known[name] = used
	}
	used.jobs++
	return used, func() {
		h.mu.Lock()
		used.jobs, used.released = used.jobs-1, time.Now()
		gone := used.jobs == 0 && used.dropped
		h.mu.Unlock()
		if gone {
			_ = workspace.RemoveAll(used.dir) // or at the next sweep
		}
	}, nil
}

// forgetIdle frees the memory of the sessions that are not at work.
func (h *homes) forgetIdle() {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.known, func(_ string, used *home) bool { return used.jobs == 0 && time.Since(used.released) > sessionWarmFor })
}

// dropHome removes the folder of a session that is gone, once no job uses it.
func (w *Worker) dropHome(_ context.Context, _ string, name string) (bool, error) {
	h := w.homes
	w.pool.shed(func(key poolKey, _ time.Duration) bool { return key.home == h.path(name) })
	h.mu.Lock()
	used := h.known[name]
	busy := used != nil && used.jobs > 0
	if delete(h.known, name); busy {
		used.dropped = true
	}
	h.mu.Unlock()
	if busy {
		return false, nil
	}
	return true, workspace.RemoveAll(h.path(name))
}

// sweepHomes finds the sessions that have expired, or were closed while this worker was away.
func (w *Worker) sweepHomes() {
	entries, _ := os.ReadDir(w.homes.root) // there is none before the first session
	for _, entry := range entries {
		kept, err := w.homes.sessions.Keeps(w.ctx, entry.Name())
		if err == nil && !kept {
			_, err = w.dropHome(w.ctx, "", entry.Name())
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			w.Log.Warn("cannot remove the folder of an old session", "error", errorKind(err))
			return
		}
	}
}
