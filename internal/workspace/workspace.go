//go:build linux

package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// What a workspace's state folder holds.
const (
	formatFile  = "format"
	loansFile   = "loans"
	expiredFile = "expired"
	layersDir   = "layers"
	recordsDir  = "records"
	trashDir    = "trash"

	formatVersion = 1
	formatLine    = "sluice workspace %d\nopened %d\n"
)

// Workspace is a locked folder and its history.
type Workspace struct {
	dir, stateDir                       string
	root, state, layers, records, trash int
	rootInfo                            info
	// apart says that no rename can go between the state and the workspace.
	apart     bool
	options   Options
	protected []string // relative to dir
	mounts    mountWatch

	// turn is held by whatever reads or writes the workspace for a transaction. It guards loans
	// and the fields of every Txn.
	turn  sync.Mutex
	loans loans

	// reading keeps Prune away from the records that Diff and undo are reading.
	reading sync.RWMutex
	pruning sync.Mutex
	loading sync.Mutex

	mu      sync.Mutex // guards the rest, journal headers, and the names of records
	open    []*Txn     // held or prepared, and not finished
	spare   []*Layer
	history history
	seq     uint64
	trashed bool
	closed  bool
}

// Open locks dir, and recovers what a crash left in stateDir, which serves this workspace alone.
// The caller must settle every [Workspace.Pending] transaction before the next commit.
func Open(dir, stateDir string, o Options) (*Workspace, error) {
	o.MaxAge, o.MaxBytes = cmp.Or(o.MaxAge, DefaultMaxAge), cmp.Or(o.MaxBytes, DefaultMaxBytes)
	w := &Workspace{options: o, root: -1, state: -1, layers: -1, records: -1, trash: -1, trashed: true}
	w.mounts.fd = -1
	if err := w.start(dir, stateDir); err != nil {
		w.Close()
		return nil, fmt.Errorf("workspace %s: %w", dir, err)
	}
	return w, nil
}

func (w *Workspace) start(dir, stateDir string) (err error) {
	if w.dir, w.root, err = lockDir(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	if w.stateDir, w.state, err = lockDir(stateDir); err != nil {
		return fmt.Errorf("state folder %s: %w", stateDir, err)
	}
	if w.rootInfo, err = statAt(w.root, ""); err != nil {
		return err
	}
	state, err := statAt(w.state, "")
	if err != nil {
		return err
	}
	w.apart = state.dev != w.rootInfo.dev || state.mount != w.rootInfo.mount
	w.protected = protectedPaths(w.dir, append([]string{stateDir}, w.options.Protected...))
	if err := w.CheckMounts(); err != nil {
		return err
	}
	if err := w.openState(); err != nil {
		return err
	}
	w.loans.file = filepath.Join(w.stateDir, loansFile)
	if err := w.loans.load(); err != nil {
		return err
	}
	return errors.Join(w.recoverLayers(), w.loans.repay(w.root))
}

func lockDir(path string) (resolved string, fd int, err error) {
	if resolved, err = filepath.Abs(path); err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err == nil {
		fd, err = unix.Open(resolved, dirFlags, 0)
	}
	if err != nil {
		return "", -1, err
	}
	if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		unix.Close(fd)
		return "", -1, ErrLocked
	}
	return resolved, fd, os.NewSyscallError("flock", err)
}

// openState also counts this opening. The count orders records without a clock or a look at
// the history.
func (w *Workspace) openState() error {
	path := filepath.Join(w.stateDir, formatFile)
	var version, opened uint64
	data, err := os.ReadFile(path)
	if err == nil {
		_, err = fmt.Sscanf(string(data), formatLine, &version, &opened)
	}
	if version > formatVersion {
		return fmt.Errorf("%s is in format %d, from a newer Sluice", w.stateDir, version)
	}
	if ignore(err, fs.ErrNotExist) != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	for name, fd := range map[string]*int{layersDir: &w.layers, recordsDir: &w.records, trashDir: &w.trash} {
		if *fd, err = makeDir(w.state, name); err != nil {
			return err
		}
	}
	w.seq = (opened + 1) << 36
	if err := writeDurably(path+".new", os.O_TRUNC, fmt.Appendf(nil, formatLine, formatVersion, opened+1)); err != nil {
		return err
	}
	return errors.Join(os.Rename(path+".new", path), unix.Fsync(w.state), syncPath(filepath.Dir(w.stateDir)))
}

// makeDir opens a private folder, making it if need be.
func makeDir(dir int, name string) (int, error) {
	if err := ignore(unix.Mkdirat(dir, name, 0o700), unix.EEXIST); err != nil {
		return -1, pathError("create", name, err)
	}
	fd, err := unix.Openat(dir, name, dirFlags, 0)
	return fd, pathError("open", name, err)
}

// recoverLayers loads the layers that have a journal, and removes the others.
func (w *Workspace) recoverLayers() error {
	names, err := (&tree{root: w.layers}).names("")
	if err != nil {
		return err
	}
	for _, name := range names {
		r, err := loadRecord(w.layers, name)
		if errors.Is(err, ErrNoRecord) {
			if err := w.removeStaging(name); err != nil {
				return err
			}
			_ = removeAll(w.layers, name) // the next Open tries again
			continue
		}
		if err != nil {
			return err
		}
		t := &Txn{w: w, record: r, name: name, recovered: r.state != held}
		w.open = append(w.open, t)
		if t.state != prepared {
			if err := w.removeStaging(name); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(w.open, func(a, b *Txn) int { return cmp.Compare(a.seq, b.seq) })
	for _, t := range slices.Clone(w.open) {
		if t.state == kept {
			t.file()
		}
	}
	return nil
}

// Dir is the workspace's folder, with symlinks resolved.
func (w *Workspace) Dir() string { return w.dir }

// Close releases the lock. No other call may be running, and only Discard may follow.
func (w *Workspace) Close() error {
	w.turn.Lock()
	defer w.turn.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil
	}
	w.closed = true
	for _, t := range w.open {
		t.close()
	}
	for _, l := range w.spare {
		l.remove()
	}
	w.spare = nil
	for _, fd := range []int{w.root, w.state} {
		// A child between fork and exec shares the descriptor, and would keep the lock alive.
		_ = unix.Flock(fd, unix.LOCK_UN)
	}
	closeAll(w.root, w.state, w.layers, w.records, w.trash, w.mounts.fd)
	w.open, w.root, w.state, w.layers, w.records, w.trash = nil, -1, -1, -1, -1, -1
	return nil
}

// Pending lists, oldest first, the transactions that were prepared and not finished. Each needs
// Apply and Finish if the ledger says that it commits, and otherwise Keep or Hold.
func (w *Workspace) Pending() []*Txn {
	return w.openTxns(func(t *Txn) bool { return t.state != held })
}

// HeldJobs lists the jobs whose changes await approval.
func (w *Workspace) HeldJobs() []Job {
	var jobs []Job
	for _, t := range w.openTxns(func(t *Txn) bool { return t.state == held }) {
		jobs = append(jobs, t.job)
	}
	return jobs
}

// Held returns a held transaction, for Prepare or Keep, or ErrNoRecord.
func (w *Workspace) Held(job Job) (*Txn, error) {
	found := w.openTxns(func(t *Txn) bool { return t.state == held && t.job == job })
	if len(found) == 0 {
		return nil, ErrNoRecord
	}
	return found[len(found)-1], nil
}

func (w *Workspace) openTxns(match func(*Txn) bool) []*Txn {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.open), func(t *Txn) bool { return !match(t) })
}

// visit gives work its turn on the workspace, and returns what it had to borrow.
func (w *Workspace) visit(work func(live *tree) error) error {
	w.turn.Lock()
	defer w.turn.Unlock()
	live := w.live()
	defer live.release()
	if err := work(live); err != nil {
		_ = w.loans.repay(w.root) // what stays open is repaid by the next visit
		return err
	}
	return w.loans.repay(w.root)
}

func (w *Workspace) live() *tree { return &tree{root: w.root, loans: &w.loans} }
