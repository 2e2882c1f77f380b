//go:build linux

package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/internal/yamlfile"
)

const (
	// firstWritePoll is also the shortest pause between measurements of a running job's writes.
	firstWritePoll = 250 * time.Millisecond
	// pollRest is how many times its own duration a measurement is followed by a pause.
	pollRest = 20
)

// watchWrites stops a job whose workspace changes, or whose growth of the cache past its cap,
// exceed the profile's limit. The function that it returns ends the watch.
func watchWrites(ctx context.Context, b *box, profile config.Profile, stop context.CancelCauseFunc) func() {
	if profile.Writes == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	start := time.AfterFunc(firstWritePoll, func() {
		for ctx.Err() == nil {
			began := time.Now()
			written := max(0, diskUsage(ctx, b.cache)-int64(profile.Cache))
			if b.layer != nil {
				size, _ := b.layer.Size() // files come and go under the walk; the commit measures again
				written += size
			}
			if written > int64(profile.Writes) && ctx.Err() == nil {
				stop(tooManyWrites(profile))
			}
			select {
			case <-ctx.Done():
			case <-time.After(max(firstWritePoll, pollRest*time.Since(began))):
			}
		}
	})
	return func() {
		start.Stop()
		cancel()
	}
}

// diskUsage is the space that dir takes, as far as it can be read.
func diskUsage(ctx context.Context, dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return ctx.Err()
	})
	return bytes
}

// caches are the folders that persist as ~/.cache, one for each agent in each workspace.
type caches struct {
	root string

	mu sync.Mutex
	// used holds the caches that jobs have used since they were last measured.
	used map[string]*cacheUse
}

type cacheUse struct {
	jobs  int
	limit yamlfile.Size
}

func (c *caches) folder(workspacePath, agent string) (string, error) {
	dir := filepath.Join(c.root, pathDigest(workspacePath)[:16], agent)
	return dir, os.MkdirAll(dir, 0o700)
}

// use marks a cache as busy until the function that it returns is called.
func (c *caches) use(dir string, limit yamlfile.Size) func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used[dir] == nil {
		c.used[dir] = &cacheUse{}
	}
	use := c.used[dir]
	use.jobs, use.limit = use.jobs+1, limit
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		use.jobs--
	}
}

// trim empties each idle cache that has outgrown its cap. Removing only a part could leave a
// tool with a cache that looks whole and is not.
func (c *caches) trim(ctx context.Context) error {
	c.mu.Lock()
	limits := map[string]yamlfile.Size{}
	for dir, use := range c.used {
		if use.jobs == 0 {
			limits[dir] = use.limit
			delete(c.used, dir)
		}
	}
	c.mu.Unlock()
	trash := filepath.Join(c.root, "trash")
	var failures error
	for dir, limit := range limits {
		if limit > 0 && diskUsage(ctx, dir) > int64(limit) {
			failures = errors.Join(failures, c.moveOut(dir, trash))
		}
	}
	return errors.Join(failures, workspace.RemoveAll(trash))
}

// moveOut leaves dir itself in place, since sandboxes built ahead of time have it mounted.
func (c *caches) moveOut(dir, trash string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used[dir] != nil { // in use again, so it is measured again later
		return nil
	}
	if err := errors.Join(os.MkdirAll(trash, 0o700), os.Chmod(dir, 0o700)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.IsDir() { // moving a folder takes the right to write to it
			err = errors.Join(err, os.Chmod(path, 0o700))
		}
		err = errors.Join(err, os.Rename(path, filepath.Join(trash, rand.Text())))
	}
	return err
}
