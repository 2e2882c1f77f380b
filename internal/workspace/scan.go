//go:build linux

package workspace

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/wire"
	"golang.org/x/sys/unix"
)

// Stage works out what the command changed, once none of its processes is alive. It fails with
// ErrProtected or ErrTooDeep for a change that can never be committed.
func (w *Workspace) Stage(l *Layer, job Job) (t *Txn, err error) {
	if l.began == 0 || l.txn != nil {
		return nil, errors.New("a layer is staged once, after Begin")
	}
	err = w.visit(func(live *tree) (err error) {
		t, err = w.stage(live, l, job, false)
		return err
	})
	return t, err
}

func checkJob(job Job) error {
	if !wire.ValidName(job.Agent) || !wire.ValidName(job.ID) {
		return fmt.Errorf("%q is not a valid agent and job id", job.String())
	}
	return nil
}

func (w *Workspace) stage(live *tree, l *Layer, job Job, restoring bool) (*Txn, error) {
	if err := checkJob(job); err != nil {
		return nil, err
	}
	s := scanner{w: w, live: live, upper: ownTree(l.upper), began: l.began, restoring: restoring}
	defer s.upper.release()
	if err := s.scan(l.mirrored); err != nil {
		return nil, err
	}
	t := &Txn{w: w, name: l.name, record: &record{job: job, entries: s.entries, dir: -1, upper: -1, journal: -1}}
	if t.Empty() {
		return t, nil
	}
	var err error
	if t.dir, err = unix.FcntlInt(uintptr(l.dir), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, err
	}
	t.upper, t.journal, l.upper, l.journal, l.txn = l.upper, l.journal, -1, -1, t
	return t, nil
}

// A scanner compares an upper layer with the workspace. It leaves in the layer only what may
// enter the workspace.
type scanner struct {
	w           *Workspace
	live, upper *tree
	began       int64
	// restoring says that the layer holds what was in the workspace before, not a command's work.
	restoring bool

	entries []*entry
	// orphans were copied up from somewhere, and have no file under them now.
	orphans []*entry
	// sources are the files that an orphan can have been renamed or linked from.
	sources map[likeness]bool
}

type likeness struct {
	size  int64
	mtime unix.StatxTimestamp
}

// edited reports whether someone changed the node since the job began. A stamp in the future
// was made before the clock was set back.
func (s *scanner) edited(n node) bool {
	if lent, ok := s.live.loans.taken[n.ino]; ok && lent.node.still(n, false) {
		n.ctime = lent.node.ctime // our own loan moved it
	}
	return n.ctime >= s.began && n.ctime < time.Now().Add(time.Minute).UnixNano()
}

func (s *scanner) scan(mirrored node) error {
	before, errBefore := s.live.stat("")
	after, errAfter := s.upper.stat("")
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	if after.locked() {
		if err := s.upper.unlock(""); err != nil {
			return err
		}
	}
	if after.mode == mirrored.mode {
		after.mode = before.mode
	} else {
		after.mode |= 0o500 // or nothing could open the workspace again
	}
	if err := s.merge("", before, after, false); err != nil {
		return err
	}
	if len(s.entries) > 0 && before.mode == mirrored.mode {
		s.entries[0].flags &^= clashed
	}
	for _, e := range s.orphans {
		if !s.sources[likeness{e.after.size, e.after.mtime}] {
			e.flags |= clashed
		}
	}
	return nil
}

// merge scans a folder that stays in place. unsettled says that the folder above it was edited.
func (s *scanner) merge(path string, before, after info, unsettled bool) error {
	e := &entry{path: path, before: before.node, after: after.node}
	at := len(s.entries)
	s.entries = append(s.entries, e)
	names, err := s.upper.names(path)
	if err != nil {
		return err
	}
	edited := s.edited(before.node)
	for _, name := range names {
		next := len(s.entries)
		if err := s.child(join(path, name), edited); err != nil {
			return err
		}
		if next < len(s.entries) && s.entries[next].is(step) {
			e.flags |= parent
		}
	}
	if edited {
		e.flags |= stirred
		// A rename moves the ctime and not the mtime.
		swapped := unsettled && (before.ctime != nanos(before.mtime) || before.btime >= s.began && s.copiedUp(path))
		if swapped || e.setsMode() {
			e.flags |= clashed
		}
	}
	// A file that came and went moves the mtime too, but is not worth a commit; touch also moves
	// the atime.
	incidental := !s.restoring && nanos(after.mtime) == after.ctime && (after.atime < after.ctime || path == "")
	touched := before.mtime != after.mtime && !edited && !incidental
	if len(s.entries) == at+1 && !e.setsMode() && !touched {
		s.entries = s.entries[:at]
		return nil
	}
	return s.w.checkProtected(e)
}

// child scans one name of a folder that stays in place.
func (s *scanner) child(path string, unsettled bool) error {
	before, after, dropped, err := s.look(path, true, true)
	if err != nil {
		return err
	}
	if dropped.exists() && !dropped.whiteout && dropped.kind() == before.kind() {
		return nil // a socket or device that was only copied up stays as it is
	}
	if before.isDir() && after.isDir() {
		if opaque, err := s.xattr(path, opaqueXattr); ignore(err, unix.ENODATA, unix.ENOTSUP) != nil {
			return err
		} else if opaque != "y" {
			return s.merge(path, before, after, unsettled)
		}
	}
	e, err := s.compare(path, before.node, after.node)
	if err != nil {
		return err
	}
	switch {
	case !before.exists() && !after.exists():
		if dropped.whiteout && unsettled {
			e.flags = moved | alike | clashed
			s.entries = append(s.entries, e)
		}
		return nil
	case e.is(alike) && !after.isDir() && (e.is(clashed) || before.mtime == after.mtime && !after.shared()):
		return nil
	case e.is(alike) && !after.isDir() && !after.shared() && !before.shared():
		// Only the time is new. With hard links, it takes the copy to get them right.
		e.flags, e.after.mode = alike, before.mode
		s.entries = append(s.entries, e)
		return s.w.checkProtected(e)
	case !before.exists() && unsettled && s.copiedUp(path):
		if after.isDir() {
			e.flags |= clashed
		} else {
			s.orphans = append(s.orphans, e)
		}
	}
	e.flags |= step
	return s.descend(e)
}

// look describes both sides of a path, and takes from the layer what no commit carries.
func (s *scanner) look(path string, inLive, inUpper bool) (before, after, dropped info, err error) {
	if len(path) > MaxPathBytes {
		return before, after, dropped, ErrTooDeep
	}
	if inLive {
		if before, err = s.live.stat(path); err != nil {
			return before, after, dropped, err
		}
	}
	if inUpper {
		after, err = s.upper.stat(path)
	}
	switch {
	case err != nil:
	case after.exists() && !after.carried():
		return before, info{}, after, s.upper.unlink(path)
	case after.locked():
		err = s.upper.unlock(path)
	}
	return before, after, dropped, err
}

// compare makes the entry for a path that moves.
func (s *scanner) compare(path string, before, after node) (*entry, error) {
	e := &entry{path: path, flags: moved, before: before, after: after}
	if s.edited(before) {
		e.flags |= clashed
	}
	if after.locked() {
		e.flags |= opened
	}
	if before.isFile() {
		if s.sources == nil {
			s.sources = map[likeness]bool{}
		}
		s.sources[likeness{before.size, before.mtime}] = true
	}
	same := before.mode == after.mode && before.link == after.link
	if same && after.isFile() {
		var err error
		if same, err = s.sameContent(e); err != nil {
			return nil, err
		}
	}
	if same {
		e.flags |= alike
	}
	return e, nil
}

func (s *scanner) sameContent(e *entry) (bool, error) {
	if e.before.size != e.after.size {
		return false, nil
	}
	old, err := s.live.open(e.path)
	if err != nil {
		return false, ignore(err, unix.EACCES, unix.ENOENT, unix.ELOOP)
	}
	defer unix.Close(old)
	fresh, err := s.upper.open(e.path)
	if err != nil {
		return false, err
	}
	defer unix.Close(fresh)
	return sameFile(old, fresh, e.after.size)
}

// descend adds an entry that moves, and everything beneath it on either side.
func (s *scanner) descend(e *entry) error {
	if err := s.w.checkProtected(e); err != nil {
		return err
	}
	s.entries = append(s.entries, e)
	if !e.after.isDir() && e.after.mode&setIDBits != 0 && !s.restoring {
		e.after.mode &^= setIDBits
		e.flags &^= alike
		if err := s.upper.chmod(e.path, e.stagedMode()); err != nil {
			return err
		}
		if e.is(opened) {
			s.upper.loans.remember(e.path, e.after)
		}
	}
	var old, fresh []string
	var errOld, errFresh error
	if e.before.isDir() {
		if old, errOld = s.live.names(e.path); missing(errOld) {
			e.flags, errOld = e.flags|clashed, nil
		}
	}
	if e.after.isDir() {
		fresh, errFresh = s.upper.names(e.path)
	}
	if err := errors.Join(errOld, errFresh); err != nil {
		return err
	}
	names := slices.Concat(old, fresh)
	slices.Sort(names)
	dropped := false
	for _, name := range slices.Compact(names) {
		path := join(e.path, name)
		_, inLive := slices.BinarySearch(old, name)
		_, inUpper := slices.BinarySearch(fresh, name)
		before, after, _, err := s.look(path, inLive, inUpper)
		if err != nil {
			return err
		}
		dropped = dropped || inUpper && !after.exists()
		if !before.exists() && !after.exists() {
			continue
		}
		child, err := s.compare(path, before.node, after.node)
		if err == nil {
			err = s.descend(child)
		}
		if err != nil {
			return err
		}
	}
	if dropped {
		return s.upper.setTime(e.path, e.after.mtime)
	}
	return nil
}

func (s *scanner) xattr(path, name string) (string, error) {
	fd, err := s.upper.open(path)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	return readXattr(fd, name)
}

// copiedUp reports whether the overlay made the node as a copy of one in the workspace.
func (s *scanner) copiedUp(path string) bool {
	_, err := s.xattr(path, originXattr)
	return err == nil
}
