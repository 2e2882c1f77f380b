//go:build linux

package workspace

import (
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// StageUndo makes the transaction that takes back target and, with since, all later applied jobs
// of its agent. It fails with ErrExpired, ErrNothingToUndo or a *ConflictError.
func (w *Workspace) StageUndo(job, target Job, since bool) (*Txn, error) {
	w.reading.RLock()
	defer w.reading.RUnlock()
	r, err := w.read(target)
	if errors.Is(err, ErrNoRecord) {
		return nil, ErrNothingToUndo
	}
	if err != nil {
		return nil, err
	}
	r.close()
	var targets []item
	if since {
		targets, err = w.commits(target.Agent, func(h header) bool { return h.seq >= r.seq })
	} else if r.state == applied {
		targets = []item{{target, r.header}}
	}
	if err != nil {
		return nil, err
	}
	return w.stageUndo(job, targets)
}

// stageUndo writes the layer that a command restoring everything would have written.
func (w *Workspace) stageUndo(job Job, targets []item) (t *Txn, err error) {
	if len(targets) == 0 {
		return nil, ErrNothingToUndo
	}
	l, err := w.NewLayer()
	if err != nil {
		return nil, err
	}
	err = w.visit(func(live *tree) (err error) {
		r := rewinder{w: w, live: live, slots: map[string]*slot{}}
		defer r.closeSource()
		if err := r.plan(l, targets); err != nil {
			return err
		}
		if err := r.write(l); err != nil {
			return err
		}
		t, err = w.stage(live, l, job, true)
		if err == nil && t.Empty() {
			return ErrNothingToUndo
		}
		return err
	})
	if err != nil {
		l.Discard()
		return nil, err
	}
	closeAll(l.dir)
	return t, nil
}

// A rewinder takes jobs back on paper, newest first.
type rewinder struct {
	w         *Workspace
	live      *tree
	slots     map[string]*slot
	conflicts []string

	source    *tree // the record last read from
	sourceJob Job
}

// A slot is a path as it is now, and as it will be.
type slot struct {
	now, want node
	// The wanted content is at path in the record of job, or in the workspace if path is empty.
	job  item
	path string
	// changes says that the folder's listing changes, and timed that want has the time for it.
	changes, timed bool
}

func (r *rewinder) slot(path string) (*slot, error) {
	if s, ok := r.slots[path]; ok {
		return s, nil
	}
	now, err := r.live.stat(path)
	s := &slot{now: now.node, want: now.node}
	r.slots[path] = s
	return s, err
}

func (r *rewinder) plan(l *Layer, targets []item) error {
	if err := l.Begin(); err != nil {
		return err
	}
	for _, target := range targets {
		record, err := r.w.read(target.job)
		if err != nil {
			return err
		}
		record.close()
		for i, e := range record.entries {
			if e.is(skipped) {
				continue
			}
			if err := r.rewind(e, target, record.oldPath(i)); err != nil {
				return err
			}
		}
	}
	if err := r.checkShape(); err != nil {
		return err
	}
	return conflictError(r.conflicts)
}

// rewind takes back one entry, if its path is as the job left it.
func (r *rewinder) rewind(e *entry, job item, oldPath string) error {
	s, err := r.slot(e.path)
	if err != nil {
		return err
	}
	if e.is(alike) || e.before.isDir() && e.after.isDir() {
		if e.before.mode != e.after.mode {
			if s.want.mode != e.after.mode {
				r.conflicts = append(r.conflicts, e.path)
				return nil
			}
			s.want.mode = e.before.mode
		}
		// A time that someone else has moved since is theirs.
		if s.timed = s.want.kind() == e.after.kind() && s.want.mtime == e.after.mtime; s.timed {
			s.want.mtime = e.before.mtime
		}
		return nil
	}
	same, err := r.matches(e.path, s, e.after)
	if err != nil {
		return err
	}
	if !same {
		r.conflicts = append(r.conflicts, e.path)
	}
	s.want, s.job, s.path, s.timed = e.before, job, oldPath, true
	if !s.want.carried() {
		s.want = node{}
	}
	return nil
}

// matches goes by content, since an undo in between leaves new inodes.
func (r *rewinder) matches(path string, s *slot, left node) (bool, error) {
	if s.want.mode != left.mode || s.want.link != left.link {
		return false, nil
	}
	if !left.isFile() {
		return true, nil
	}
	if s.want.size != left.size || left.sum == 0 {
		return s.want.size == left.size && s.want.mtime == left.mtime, nil
	}
	file, _, err := r.content(path, s)
	if err != nil {
		return false, err
	}
	defer file.Close()
	sum, err := sumFile(file, left.size)
	return sum == left.sum, err
}

func (r *rewinder) content(path string, s *slot) (*os.File, node, error) {
	if s.path == "" {
		return r.live.file(path)
	}
	if r.source == nil || r.sourceJob != s.job.job {
		r.closeSource()
		record, err := r.w.locate(s.job.job)
		if err != nil {
			return nil, node{}, err
		}
		closeAll(record.journal)
		r.source, r.sourceJob = ownTree(record.dir), s.job.job
	}
	return r.source.file(s.path)
}

func (r *rewinder) closeSource() {
	if r.source != nil {
		r.source.release()
		closeAll(r.source.root)
		r.source = nil
	}
}

// checkShape finds what would be left without a folder: the files that others put into one that
// goes, and restored files whose folder others have removed.
func (r *rewinder) checkShape() error {
	for _, path := range slices.SortedFunc(maps.Keys(r.slots), comparePaths) {
		s := r.slots[path]
		if folder, _ := split(path); s.want.exists() && !r.slots[folder].want.isDir() {
			r.conflicts = append(r.conflicts, path)
		}
		if !s.now.isDir() || s.want.isDir() {
			continue
		}
		names, err := r.live.names(path)
		if err != nil {
			return err
		}
		for _, name := range names {
			if r.slots[join(path, name)] == nil {
				r.conflicts = append(r.conflicts, join(path, name))
			}
		}
	}
	return nil
}

func (r *rewinder) write(l *Layer) error {
	paths := slices.SortedFunc(maps.Keys(r.slots), comparePaths)
	for _, path := range paths[1:] {
		if s := r.slots[path]; s.now.kind() != s.want.kind() {
			folder, _ := split(path)
			r.slots[folder].changes = true
		}
	}
	b := builder{tree: ownTree(l.upper)}
	defer b.tree.release()
	if err := b.tree.unlock(""); err != nil {
		return err
	}
	now := time.Now()
	for _, path := range paths {
		s := r.slots[path]
		if s.want.isDir() && s.changes && !s.timed {
			s.want.mtime = unix.StatxTimestamp{Sec: now.Unix(), Nsec: uint32(now.Nanosecond())}
		}
		var err error
		switch folder, _ := split(path); {
		case path == "":
			b.dirs = append(b.dirs, placed{path, s.want})
		case !r.slots[folder].want.isDir():
		case s.want.isDir() || s.want.carried() && (s.path != "" || s.now.mtime != s.want.mtime):
			if s.path == "" {
				s.want.nlink = 1 // only its time changes, in place
			}
			err = b.create(path, s.want, s.job.seq, func() (*os.File, node, error) { return r.content(path, s) })
		case !s.want.exists() && s.now.exists():
			err = b.tree.in("remove", path, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFCHR, 0) })
		}
		if err != nil {
			return err
		}
	}
	b.tree.loans.taken = nil
	return b.finish()
}
