// Package image unpacks OCI images into folders that any backend can show as a sandbox's root.
package image

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/statefile"
)

// The store has an index, and for each image a folder named by its id, with a root and a record.
const (
	indexFile     = "index.json"
	recordFile    = "image.json"
	rootDir       = "root"
	formatVersion = 1
)

type index struct {
	Version int               `json:"version"`
	Sources map[string]origin `json:"sources"`
}

// origin is what a source last gave.
type origin struct {
	// Stamp changes when a file or the daemon's image does. A registry's has none.
	Stamp string `json:"stamp"`
	ID    string `json:"id"`
}

type record struct {
	Bash string            `json:"bash"`
	Env  map[string]string `json:"env"`
}

// Store is a folder of unpacked images, which several processes may share.
type Store struct {
	Dir string
	// Daemon returns a client for the images of a local Docker daemon.
	Daemon func() (*client.Client, error)
	// Progress gets a line at a time while an image is fetched.
	Progress func(line string)

	inUse []*os.File
}

// Open returns the image that a source names, which stays until Close. A source is the absolute
// path of a tar file, [DaemonPrefix] and a name, or a reference in a registry. A registry is asked only
// the first time, or with refresh.
func (s *Store) Open(ctx context.Context, source string, refresh bool) (image *sandbox.Image, err error) {
	err = s.withIndex(func(known index) error {
		from, err := s.source(source)
		if err != nil {
			return err
		}
		defer from.close()
		last := known.Sources[source]
		stamp, err := from.stamp(ctx)
		if err != nil {
			return err
		}
		if refresh || stamp != last.Stamp || !s.has(last.ID) {
			if last.ID, err = s.fetch(ctx, source, from); err != nil {
				return err
			}
			known.Sources[source] = origin{stamp, last.ID}
		}
		image, err = s.use(last.ID)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", source, err)
	}
	return image, nil
}

// Forget removes the images of all other sources than these, once no process is using them.
func (s *Store) Forget(keep []string) error {
	return s.withIndex(func(known index) error {
		maps.DeleteFunc(known.Sources, func(source string, _ origin) bool { return !slices.Contains(keep, source) })
		return nil
	})
}

// Close lets other processes remove the images that were opened.
func (s *Store) Close() {
	for _, lock := range s.inUse {
		lock.Close()
	}
	s.inUse = nil
}

// withIndex has the store to itself while change runs, and then removes what nothing needs.
func (s *Store) withIndex(change func(index) error) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	turn, err := lock(s.Dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer turn.Close()
	known, path := index{Version: formatVersion, Sources: map[string]origin{}}, filepath.Join(s.Dir, indexFile)
	before, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(before, &known)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) || known.Version != formatVersion {
		return errors.Join(fmt.Errorf("%s is not an index of version %d; remove its folder", path, formatVersion), err)
	}
	changeErr := change(known)
	after, err := json.Marshal(known, json.Deterministic(true))
	if err == nil && string(after) != string(before) {
		err = statefile.Write(path, after)
	}
	return errors.Join(changeErr, err, s.prune(known))
}

func lock(dir string, how int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// prune also removes what a failed or interrupted fetch has left.
func (s *Store) prune(known index) error {
	needed := map[string]bool{}
	for _, o := range known.Sources {
		needed[o.ID] = true
	}
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		dir := filepath.Join(s.Dir, entry.Name())
		if !entry.IsDir() || needed[entry.Name()] {
			continue
		}
		if unused, busy := lock(dir, unix.LOCK_EX|unix.LOCK_NB); busy == nil {
			// The record goes first, so that half an image never passes for a whole one.
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, recordFile)), os.RemoveAll(dir), unused.Close())
		}
	}
	return err
}

func (s *Store) has(id string) bool {
	_, err := os.Stat(filepath.Join(s.Dir, id, recordFile))
	return id != "" && err == nil
}

func (s *Store) use(id string) (*sandbox.Image, error) {
	dir, err := filepath.EvalSymlinks(filepath.Join(s.Dir, id))
	if err != nil {
		return nil, err
	}
	held, err := lock(dir, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	s.inUse = append(s.inUse, held)
	var r record
	text, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	return &sandbox.Image{Dir: filepath.Join(dir, rootDir), Bash: r.Bash, Env: r.Env}, err
}

// fetch unpacks a source's image, unless the store has it already, and returns its id.
func (s *Store) fetch(ctx context.Context, name string, from source) (string, error) {
	say := func(format string, args ...any) { s.Progress("image " + name + ": " + fmt.Sprintf(format, args...)) }
	scratch, err := os.MkdirTemp(s.Dir, "fetch-")
	if err != nil {
		return "", err
	}
	say("fetching")
	image, err := from.image(ctx, scratch)
	if err != nil {
		return "", err
	}
	id, err := image.ConfigName()
	if err != nil {
		return "", err
	}
	if !s.has(id.Hex) {
		dir := filepath.Join(scratch, "image")
		r, err := unpack(ctx, image, filepath.Join(dir, rootDir), say)
		if err != nil {
			return "", err
		}
		if err := install(dir, r, filepath.Join(s.Dir, id.Hex)); err != nil {
			return "", err
		}
	}
	say("ready, with the id %s", id.Hex[:12])
	return id.Hex, nil
}

// install moves an image into place once all of it is on the disk.
func install(dir string, r record, place string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, recordFile))
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, unix.Syncfs(int(file.Fd())), file.Close(), os.RemoveAll(place)); err != nil {
		return err
	}
	return os.Rename(dir, place)
}
