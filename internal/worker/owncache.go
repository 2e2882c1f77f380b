//go:build linux

package worker

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/workspace"
)

// maxMergeDepth bounds how deep two caches are merged. Go's goes as deep as a module's path.
const maxMergeDepth = 32

func (w *Worker) ownCaches() string { return filepath.Join(w.Dir, "cache", "own") }

// ownCache returns an empty cache folder for this job alone.
func (j *job) ownCache(key poolKey, profile config.Profile) (string, error) {
	w := j.worker
	shared, err := w.caches.folder(key.folder.Dir(), key.agent)
	own := filepath.Join(w.ownCaches(), rand.Text())
	if err := errors.Join(err, os.MkdirAll(own, 0o700)); err != nil {
		return "", err
	}
	j.afterwards = append(j.afterwards, func() { _ = workspace.RemoveAll(own) }) // or at the next start
	j.mergeCache = func() {
		defer w.caches.use(shared, profile.Cache)()
		mergeFolders(unix.AT_FDCWD, own, unix.AT_FDCWD, shared, maxMergeDepth)
	}
	return own, nil
}

// keepOwnCache passes what a job with credentials has downloaded on to later jobs.
func (j *job) keepOwnCache() {
	if j.mergeCache != nil {
		j.mergeCache()
	}
}

// mergeFolders moves what one folder has and the other lacks, as far as it can. Commands have
// written both, so it follows no symlink.
func mergeFolders(fromParent int, fromName string, toParent int, toName string, depth int) {
	open := func(parent int, name string) *os.File {
		fd, _ := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		return os.NewFile(uintptr(fd), name) // nil after a failure
	}
	from, to := open(fromParent, fromName), open(toParent, toName)
	defer from.Close()
	defer to.Close()
	if from == nil || to == nil || depth == 0 {
		return
	}
	names, _ := from.Readdirnames(-1)
	for _, name := range names {
		if errors.Is(unix.Renameat2(int(from.Fd()), name, int(to.Fd()), name, unix.RENAME_NOREPLACE), unix.EEXIST) {
			mergeFolders(int(from.Fd()), name, int(to.Fd()), name, depth-1)
		}
	}
}
