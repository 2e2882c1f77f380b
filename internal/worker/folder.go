//go:build linux

package worker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/workspace"
)

// retireWait is how long closing a workspace waits for its users.
const retireWait = 2 * time.Second

// folder is one open workspace.
type folder struct {
	*workspace.Workspace
	worker *Worker
	name   string
	// opened identifies the directory that was locked.
	opened os.FileInfo

	mu      sync.Mutex
	listed  registry.Workspace
	users   int
	retired bool
}

func openFolder(ctx context.Context, w *Worker, entry registry.Workspace) (*folder, error) {
	opened, err := os.Stat(entry.Path)
	if err != nil {
		return nil, err
	}
	options := workspace.Options{MaxAge: time.Duration(w.Config.Undo.MaxAge), MaxBytes: int64(w.Config.Undo.MaxSize)}
	if entry.Name != "" {
		options.Protected = w.Private
	}
	ws, err := workspace.Open(entry.Path, filepath.Join(w.Dir, "history", pathDigest(entry.Path)[:16]), options)
	if err != nil {
		return nil, err
	}
	if err := w.recoverCommits(ctx, ws); err != nil {
		ws.Close()
		return nil, err
	}
	return &folder{Workspace: ws, worker: w, name: entry.Name, opened: opened, listed: entry}, nil
}

func (f *folder) entry() registry.Workspace {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.listed
}

func (f *folder) setEntry(entry registry.Workspace) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listed = entry
}

// inPlace reports whether the path still leads to the directory that was locked.
func (f *folder) inPlace() bool {
	now, err := os.Stat(f.Dir())
	return err == nil && os.SameFile(f.opened, now)
}

// acquire keeps the workspace open until release, unless it has been retired.
func (f *folder) acquire() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.retired {
		f.users++
	}
	return !f.retired
}

func (f *folder) release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
}

// retire closes the workspace once nothing uses it.
func (f *folder) retire() error {
	for deadline := time.Now().Add(retireWait); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		f.mu.Lock()
		closing := !f.retired && f.users == 0
		f.retired = f.retired || closing
		retired := f.retired
		f.mu.Unlock()
		if closing {
			f.worker.pool.shed(func(key poolKey, _ time.Duration) bool { return key.folder == f })
			return f.Close()
		}
		if retired {
			return nil
		}
	}
	return fmt.Errorf("workspace %s has jobs running; try again when they have ended", f.name)
}
