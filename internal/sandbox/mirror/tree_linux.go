package mirror

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/view"
)

const (
	// bindFrom is the size from which a file is mounted and not copied.
	bindFrom = 1 << 20
	// maxRest bounds the pause that keeps a busy folder from taking a whole core.
	maxRest = 100 * time.Millisecond
)

// role is what sets a path of the mirror apart. The larger one wins.
type role int

const (
	plain role = iota
	aboveOmitted
	aboveScratch
	omitted
	scratch
)

// tree is the state of a mirror. Its paths are relative to the workspace.
type tree struct {
	plan    *view.Plan
	source  int
	watcher *watcher
	roles   map[string]role
	// forced names, by their parent, the folders that are there even if the workspace lacks them.
	forced map[string][]string
	top    *folder
	// size is that of all the copies.
	size int64

	mayBind bool
	binds   []Bind
}

type folder struct {
	path    string
	watch   int
	entries map[string]*entry
	removed bool
}

// entry is a name in a copied folder, and what the workspace had under it.
type entry struct {
	stat           unix.Stat_t
	folder         *folder
	bound, written bool
	size           int64
}

func newTree(plan *view.Plan) *tree {
	t := &tree{plan: plan, roles: map[string]role{}, forced: map[string][]string{}, top: &folder{path: ".", entries: map[string]*entry{}}}
	mark := func(paths []string, own, above role) {
		for _, path := range paths {
			for r := own; path != "."; path, r = filepath.Dir(path), above {
				t.roles[path] = max(t.roles[path], r)
			}
		}
	}
	mark(plan.Omitted, omitted, aboveOmitted)
	mark(plan.Spec.Scratch, scratch, aboveScratch)
	for path, r := range t.roles {
		if parent := filepath.Dir(path); r == scratch || r == aboveScratch {
			t.forced[parent] = append(t.forced[parent], filepath.Base(path))
		}
	}
	return t
}

func (t *tree) close() {
	t.watcher.events.Close()
	unix.Close(t.source)
}

func (t *tree) copyOf(path string) string { return filepath.Join(Dir(t.plan.Spec), path) }

// follow keeps the mirror in step until the watcher is closed.
func (t *tree) follow() error {
	for {
		changed, err := t.watcher.next()
		if err != nil {
			return err
		}
		started := time.Now()
		for f := range changed {
			if err := t.sync(f); err != nil {
				return err
			}
		}
		time.Sleep(min(time.Since(started), maxRest))
	}
}

// open follows no symlink, which a job could have aimed anywhere.
func (t *tree) open(path string, flags uint64) (int, error) {
	for {
		fd, err := unix.Openat2(t.source, path, &unix.OpenHow{
			Flags: flags | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
		})
		if err != unix.EINTR {
			return fd, fdio.PathError("open", path, err)
		}
	}
}

// unavailable reports whether a path is closed to the worker, or has changed, of which an event will tell.
func unavailable(err error) bool {
	for _, cause := range []error{fs.ErrNotExist, fs.ErrPermission, unix.ENOTDIR, unix.ELOOP, unix.EXDEV, unix.ENXIO} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

// list watches a folder and returns what the mirror must have in it.
func (t *tree) list(f *folder) (map[string]unix.Stat_t, error) {
	found := map[string]unix.Stat_t{}
	own := unix.Stat_t{Mode: unix.S_IFDIR | 0o755, Uid: uint32(t.plan.UID), Gid: uint32(t.plan.GID)}
	for _, name := range t.forced[f.path] {
		found[name] = own
	}
	fd, err := t.open(f.path, unix.O_DIRECTORY)
	if unavailable(err) {
		t.watcher.remove(f) // a new folder of that name can have the same inode
		return found, t.imitate(t.copyOf(f.path), &own)
	} else if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if err := errors.Join(t.watcher.add(f, fd), unix.Fstat(fd, &own)); err != nil {
		return nil, err
	}
	names, err := fdio.Names(fd, ".")
	if err != nil && !unavailable(err) {
		return nil, err
	}
	for _, name := range names {
		var st unix.Stat_t
		if r := t.roles[filepath.Join(f.path, name)]; r < omitted && unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
			if k := kind(&st); k == unix.S_IFDIR || r != aboveScratch && (k == unix.S_IFREG || k == unix.S_IFLNK) {
				found[name] = st
			}
		}
	}
	return found, t.imitate(t.copyOf(f.path), &own)
}

func kind(st *unix.Stat_t) uint32 { return st.Mode & unix.S_IFMT }

// sync brings one folder up to date, with those in it that are new.
func (t *tree) sync(f *folder) error {
	if f.removed {
		return nil
	}
	found, err := t.list(f)
	if err != nil {
		return err
	}
	for name, e := range f.entries {
		now, ok := found[name]
		if !ok || kind(&now) != kind(&e.stat) || e.bound && !sameFile(&now, &e.stat) && kind(&now) == unix.S_IFDIR {
			t.forget(e)
			delete(f.entries, name)
			if err := os.RemoveAll(t.copyOf(filepath.Join(f.path, name))); err != nil {
				return err
			}
		}
	}
	for name, now := range found {
		e := f.entries[name]
		if e == nil {
			e = &entry{}
			f.entries[name] = e
		}
		if err := t.update(filepath.Join(f.path, name), e, &now); err != nil {
			return err
		}
	}
	return nil
}

func sameFile(a, b *unix.Stat_t) bool {
	return a.Dev == b.Dev && a.Ino == b.Ino && a.Mode != 0 && b.Mode != 0
}

func (t *tree) forget(e *entry) {
	if t.size -= e.size; e.folder != nil {
		e.folder.removed = true
		t.watcher.remove(e.folder)
		for _, inner := range e.folder.entries {
			t.forget(inner)
		}
	}
}

// update brings an entry up to date. A new one is zero.
func (t *tree) update(path string, e *entry, now *unix.Stat_t) error {
	same, isDir := sameFile(now, &e.stat), kind(now) == unix.S_IFDIR
	if same && (e.bound || now.Ctim == e.stat.Ctim && !e.written || isDir && now.Mode == e.stat.Mode && (e.folder == nil || e.folder.watch != 0)) {
		return nil
	}
	e.stat, e.written = *now, false
	// Docker can name only paths that are text.
	e.bound = t.mayBind && t.roles[path] == plain && (isDir || now.Size >= bindFrom) && utf8.ValidString(path)
	if e.bound {
		t.binds = append(t.binds, Bind{path, uint64(now.Dev), now.Ino}) //nolint:unconvert // 32 bits on some machines
	}
	switch {
	case !isDir && e.bound:
		return os.WriteFile(t.copyOf(path), nil, 0)
	case kind(now) == unix.S_IFLNK:
		return t.copyLink(path, now)
	case !isDir:
		return t.copyFile(path, e, same)
	case e.folder == nil:
		if err := os.Mkdir(t.copyOf(path), 0o755); err != nil || e.bound || t.roles[path] == scratch {
			return err
		}
		e.folder = &folder{path: path, entries: map[string]*entry{}}
	}
	return t.sync(e.folder)
}

func (t *tree) copyLink(path string, st *unix.Stat_t) error {
	parent, err := t.open(filepath.Dir(path), unix.O_DIRECTORY)
	if unavailable(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(parent)
	target, draft := make([]byte, unix.PathMax), filepath.Join(t.plan.Spec.Work, draftName)
	n, changed := unix.Readlinkat(parent, filepath.Base(path), target)
	if changed != nil {
		return nil //nolint:nilerr // an event will tell
	}
	return errors.Join(os.Symlink(string(target[:n]), draft), t.imitate(draft, st), os.Rename(draft, t.copyOf(path)))
}

// copyFile writes in place if the host did, so that the command gets the same events.
func (t *tree) copyFile(path string, e *entry, inPlace bool) error {
	st := e.stat
	content := io.MultiReader()
	switch fd, err := t.open(path, unix.O_RDONLY); {
	case errors.Is(err, fs.ErrPermission):
		st.Mode, st.Size = unix.S_IFREG, 0
	case unavailable(err):
		e.written = true
		return nil
	case err != nil:
		return err
	default:
		file := os.NewFile(uintptr(fd), path)
		defer file.Close()
		// The rights to copy are those of the file that was opened.
		if err := unix.Fstat(fd, &st); err != nil || kind(&st) != unix.S_IFREG {
			return err
		}
		content = io.LimitReader(file, st.Size)
	}
	t.size, e.size = t.size-e.size+st.Size, st.Size
	if limit := t.plan.Spec.Profile.Writes; limit > 0 && t.size > limit {
		return fmt.Errorf("with %s, its copy would pass the writes limit of %d bytes", path, limit)
	}
	target, draft := t.copyOf(path), filepath.Join(t.plan.Spec.Work, draftName)
	if inPlace && sameFile(&st, &e.stat) && unix.Access(target, unix.W_OK) == nil {
		draft = target
	}
	out, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	size, err := io.Copy(out, content)
	err = errors.Join(err, out.Truncate(size), out.Close(), t.imitate(draft, &st), os.Chtimes(draft, time.Time{}, time.Unix(st.Mtim.Unix())))
	if err != nil || draft == target {
		return err
	}
	return os.Rename(draft, target)
}

// imitate gives a copy the rights of the original. A worker that is not root keeps it as its own.
func (t *tree) imitate(path string, original *unix.Stat_t) error {
	var st unix.Stat_t
	err := unix.Lstat(path, &st)
	mode := original.Mode & 0o777
	if os.Geteuid() == 0 && (st.Uid != original.Uid || st.Gid != original.Gid) {
		if refused := os.Lchown(path, int(original.Uid), int(original.Gid)); !errors.Is(refused, unix.EINVAL) { // an id from outside a container
			err = errors.Join(err, refused)
		}
	}
	if os.Geteuid() != 0 && kind(original) == unix.S_IFDIR {
		mode |= 0o700
	}
	if kind(original) != unix.S_IFLNK && st.Mode&0o777 != mode {
		err = errors.Join(err, os.Chmod(path, fs.FileMode(mode)))
	}
	return err
}
