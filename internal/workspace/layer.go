//go:build linux

package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// What a layer holds. It keeps these names as a record.
const (
	upperDir    = "upper"
	workDir     = "work"
	savedDir    = "saved"
	journalFile = "journal"

	// journalReserve is written ahead, so that flushing a small journal allocates nothing.
	journalReserve = 16 << 10
	// maxSpare bounds the layers kept for reuse. Making and removing one takes milliseconds.
	maxSpare = 8
)

// Layer is the place where one job's writes land.
type Layer struct {
	// Upper and Work are for the overlay's options of those names.
	Upper, Work string

	w                   *Workspace
	name                string
	dir, upper, journal int
	// mirrored is the workspace's root as Upper last copied it.
	mirrored node
	// began is above the ctime of every change before Begin, and not above any after it.
	began   int64
	txn     *Txn
	discard sync.Once
}

// NewLayer makes a layer, which may wait for its job for any time.
func (w *Workspace) NewLayer() (*Layer, error) {
	if l := w.takeSpare(); l != nil {
		return l, nil
	}
	l := &Layer{w: w, name: rand.Text(), dir: -1, upper: -1, journal: -1}
	l.Upper = filepath.Join(w.stateDir, layersDir, l.name, upperDir)
	l.Work = filepath.Join(w.stateDir, layersDir, l.name, workDir)
	if err := l.create(); err != nil {
		l.remove()
		return nil, fmt.Errorf("make a layer: %w", err)
	}
	return l, nil
}

func (l *Layer) create() (err error) {
	if l.dir, err = makeDir(l.w.layers, l.name); err != nil {
		return err
	}
	if l.upper, err = makeDir(l.dir, upperDir); err != nil {
		return err
	}
	if err := unix.Mkdirat(l.dir, workDir, 0o700); err != nil {
		return err
	}
	if err := l.dress(); err != nil {
		return err
	}
	if l.journal, err = unix.Openat(l.dir, journalFile, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err != nil {
		return err
	}
	if err := writeAt(l.journal, make([]byte, journalReserve), 0); err != nil {
		return err
	}
	return (&flusher{fds: []int{l.journal, l.dir, l.w.layers}}).wait()
}

// dress makes Upper look like the workspace's root, down to the default ACL that new files inherit.
func (l *Layer) dress() error {
	if err := errors.Join(copyXattrs(l.upper, l.w.root), l.mirror()); err != nil {
		return err
	}
	return setOwner(l.dir, workDir, l.mirrored)
}

// mirror gives Upper the owner and mode of the workspace's root.
func (l *Layer) mirror() error {
	root, err := statAt(l.w.root, "")
	if err != nil {
		return err
	}
	old := l.mirrored
	l.mirrored = root.node
	if old.mode == root.mode && old.uid == root.uid && old.gid == root.gid {
		return nil
	}
	return errors.Join(setOwner(l.dir, upperDir, root.node), unix.Fchmod(l.upper, root.mode&permBits))
}

// Begin marks the start of the job: what others change from now on can conflict with it.
func (l *Layer) Begin() error {
	if err := l.mirror(); err != nil {
		return err
	}
	if l.w.apart && l.mirrored.ctime%1e9 == 0 {
		// The workspace's file system counts whole seconds.
		const tick = 20 * time.Millisecond
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second + tick)))
		defer func() { l.began -= l.began % 1e9 }()
	}
	// Stamp Upper until the file system's clock moves. From Linux 6.13 on, reading a stamp makes
	// the next one finer, so that takes two rounds; before, it takes up to a timer tick.
	upper := &tree{root: l.upper}
	var first int64
	for round := 0; ; round++ {
		if err := upper.setTime("", l.mirrored.mtime); err != nil {
			return err
		}
		now, err := upper.stat("")
		switch {
		case err != nil:
			return err
		case round == 0:
			first = now.ctime
		case now.ctime != first:
			l.began = now.ctime
			return nil
		default:
			time.Sleep(200 * time.Microsecond)
		}
	}
}

// Size is the disk space that the command has used so far. For an unprivileged worker it leaves
// out folders that the command made unreadable; [Txn.Size] does not.
func (l *Layer) Size() (int64, error) {
	root, err := unix.Openat(l.dir, upperDir, dirFlags, 0)
	if err != nil {
		return 0, os.NewSyscallError("open the layer", ignore(err, unix.EACCES))
	}
	defer unix.Close(root)
	upper := &tree{root: root}
	defer upper.release()
	var used usage
	for queue := []string{""}; len(queue) > 0; {
		dir := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		if len(dir) > MaxPathBytes {
			return used.bytes, ErrTooDeep
		}
		names, err := upper.names(dir)
		if err != nil && !missing(err) && !errors.Is(err, unix.EACCES) {
			return used.bytes, err
		}
		for _, name := range names {
			found, _ := upper.stat(join(dir, name)) // the command may have removed it
			used.add(found.node)
			if found.isDir() {
				queue = append(queue, join(dir, name))
			}
		}
	}
	return used.bytes, nil
}

// usage adds up disk space, counting a file with several names once.
type usage struct {
	bytes int64
	seen  map[uint64]bool
}

func (u *usage) add(n node) {
	if n.shared() {
		if u.seen[n.ino] {
			return
		}
		if u.seen == nil {
			u.seen = map[uint64]bool{}
		}
		u.seen[n.ino] = true
	}
	u.bytes += n.disk
}

// Discard removes whatever of the layer no transaction needs. Call it once the overlay is
// unmounted. A transaction that has not had Prepare, Keep or Hold by then is abandoned.
func (l *Layer) Discard() {
	l.discard.Do(func() {
		switch {
		case l.txn != nil && !l.txn.abandon():
			_ = removeAll(l.dir, workDir) // else it goes with the record
			closeAll(l.dir)
		case l.txn != nil || !l.recycle():
			l.remove()
		}
	})
}

// remove goes by path, as the workspace may be closed. The next Open sweeps up after a failure.
func (l *Layer) remove() {
	closeAll(l.dir, l.upper, l.journal)
	_ = removeAll(unix.AT_FDCWD, filepath.Dir(l.Upper))
}

// recycle keeps a layer that never became a transaction, if it can be made as good as new.
func (l *Layer) recycle() bool {
	if unix.Fchmod(l.upper, 0o700) != nil || scrub(l.upper, 0o700) != nil {
		return false
	}
	if left, err := listXattrs(l.upper); err != nil || slices.ContainsFunc(left, isCarried) {
		return false
	}
	own := &tree{root: l.dir}
	defer own.release()
	for _, dir := range []string{upperDir, workDir} {
		names, err := own.names(dir)
		for _, name := range names {
			err = errors.Join(err, own.in("remove", join(dir, name), removeAll))
		}
		if err != nil {
			return false
		}
	}
	w := l.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || len(w.spare) == maxSpare {
		return false
	}
	w.spare = append(w.spare, &Layer{Upper: l.Upper, Work: l.Work, w: w, name: l.name, dir: l.dir, upper: l.upper, journal: l.journal})
	return true
}

func (w *Workspace) takeSpare() *Layer {
	w.mu.Lock()
	if len(w.spare) == 0 {
		w.mu.Unlock()
		return nil
	}
	// The oldest has had the longest to leave its last mount.
	l := w.spare[0]
	w.spare = w.spare[1:]
	w.mu.Unlock()
	if l.dress() != nil {
		l.remove()
		return nil
	}
	return l
}
