//go:build linux

package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

const (
	// firstWritePoll is also the shortest pause between measurements of a running job's writes.
	firstWritePoll = 250 * time.Millisecond
	// pollRest is how many times its own duration a measurement is followed by a pause.
	pollRest = 20
	// The free space is looked at this often, and this much may go before a background job is measured.
	idleWritePoll  = 2 * time.Second
	idleWriteSlack = 4 << 20
)

// watchWrites stops a job that takes more of the disk than its profile allows: by its changes, by
// growing the cache past its cap, or by growing its session's $HOME and /tmp past theirs. The
// function that it returns ends the watch.
func (j *job) watchWrites(ctx context.Context, b *box, profile config.Profile) func() {
	if profile.Writes == 0 && (profile.Tmp == 0 || b.home == "") {
		return func() {}
	}
	if b.home != "" {
		j.home.learnSize(j.worker.ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	start := time.AfterFunc(firstWritePoll, func() {
		for {
			began, free := time.Now(), freeSpace(j.worker.Dir)
			cached, _ := diskUsage(ctx, b.cache)
			written := max(0, cached-int64(profile.Cache))
			if b.layer != nil {
				size, _ := b.layer.Size() // files come and go under the walk; the commit measures again
				written += size
			}
			switch {
			case ctx.Err() != nil:
			case profile.Writes > 0 && written > int64(profile.Writes):
				j.cancel(tooManyWrites(profile))
			default:
				j.checkHome(b, profile)
			}
			if !j.awaitWrites(ctx, max(firstWritePoll, pollRest*time.Since(began)), free) {
				return
			}
		}
	})
	return func() {
		start.Stop()
		cancel()
	}
}

// awaitWrites rests between two measurements, and reports whether there is to be another. For a
// background job, which mostly idles, it also waits until the disk has lost some of its free space.
func (j *job) awaitWrites(ctx context.Context, rest time.Duration, free int64) bool {
	for ; ; rest = idleWritePoll {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(rest):
		}
		now := freeSpace(j.worker.Dir)
		if free = max(free, now); !j.Event.Background || free-now > idleWriteSlack {
			return true
		}
	}
}

// checkHome stops a job that has grown its session's $HOME and /tmp past their limit.
func (j *job) checkHome(b *box, profile config.Profile) {
	if b.home == "" || profile.Tmp == 0 {
		return
	}
	size, grown := j.home.measure(j.worker.ctx)
	if !grown || size <= int64(profile.Tmp) {
		return
	}
	advice := "delete files there, since at twice the limit both are emptied"
	if size > 2*int64(profile.Tmp) {
		advice = "both have been emptied"
		j.home.overflowed.Store(true)
	}
	j.cancel(&stopped{wire.StatusLimitExceeded, fmt.Sprintf("the session's /tmp and $HOME hold %s, over the tmp limit of profile %s (%s); nothing was applied; %s",
		yamlfile.Size(size), profile.Name, profile.Tmp, advice)})
}

func freeSpace(dir string) int64 {
	var stat syscall.Statfs_t
	_ = syscall.Statfs(dir, &stat) // a failure looks like a full disk, which is measured
	return int64(stat.Bfree) * stat.Bsize
}

// diskUsage is the space that dir takes, as far as it can be read.
func diskUsage(ctx context.Context, dir string) (bytes int64, entries int) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if entries++; err == nil {
			if info, err := entry.Info(); err == nil {
				bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return ctx.Err()
	})
	return bytes, entries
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
		if limit == 0 {
			continue
		}
		if size, _ := diskUsage(ctx, dir); size > int64(limit) {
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
	return moveContent(dir, trash)
}

// moveContent moves all that dir holds into trash.
func moveContent(dir, trash string) error {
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
