//go:build linux

package workspace

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxExpiredBytes is the size at which the list of expired jobs starts a new file. One older file
// is kept.
const maxExpiredBytes = 8 << 20

// history indexes the records. It is read from disk when Prune or an undo first needs all of it.
type history struct {
	loaded     bool
	items      []item // by seq
	seqs       map[Job]uint64
	disk       int64
	lastCommit uint64
}

type item struct {
	job Job
	header
}

func bySeq(a, b item) int {
	return cmp.Or(cmp.Compare(a.seq, b.seq), strings.Compare(a.job.ID, b.job.ID), strings.Compare(a.job.Agent, b.job.Agent))
}

func (h *history) put(it item) {
	h.remove(it.job)
	if h.seqs == nil {
		h.seqs = map[Job]uint64{}
	}
	at, _ := slices.BinarySearchFunc(h.items, it, bySeq)
	h.items = slices.Insert(h.items, at, it)
	h.seqs[it.job] = it.seq
	h.disk += it.disk
	if it.state == applied {
		h.lastCommit = max(h.lastCommit, it.seq)
	}
}

func (h *history) remove(job Job) {
	seq, ok := h.seqs[job]
	if !ok {
		return
	}
	at, _ := slices.BinarySearchFunc(h.items, item{job, header{seq: seq}}, bySeq)
	h.disk -= h.items[at].disk
	delete(h.seqs, job)
	if at < len(h.items)/2 { // shift the shorter side
		copy(h.items[1:], h.items[:at])
		h.items = h.items[1:]
	} else {
		h.items = slices.Delete(h.items, at, at+1)
	}
}

// loadHistory reads every record's header, once, without holding up commits.
func (w *Workspace) loadHistory() error {
	w.loading.Lock()
	defer w.loading.Unlock()
	if w.history.loaded {
		return nil
	}
	names, err := (&tree{root: w.records}).names("")
	if err != nil {
		return err
	}
	found := make([]item, len(names))
	for i, name := range names {
		found[i].job.Agent, found[i].job.ID, _ = strings.Cut(name, ".")
		r, err := openRecord(w.records, name)
		if errors.Is(err, ErrNoRecord) {
			continue // with no time, it is the first to expire
		}
		if err != nil {
			return err
		}
		found[i].header = r.header
		r.close()
	}
	slices.SortFunc(found, bySeq)
	var all history
	for _, it := range found {
		all.put(it)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, it := range w.history.items {
		all.put(it)
	}
	all.loaded = true
	w.history = all
	return nil
}

// Prune removes the oldest records until the history is within its age and size. The newest
// record and the newest applied one always stay. What it cannot do now, a later call does.
func (w *Workspace) Prune() {
	if !w.pruning.TryLock() {
		return
	}
	defer w.pruning.Unlock()
	if w.loadHistory() != nil || !w.reading.TryLock() {
		return
	}
	for w.expireOldest() {
	}
	w.mu.Lock()
	trashed := w.trashed
	w.trashed = false
	w.mu.Unlock()
	var names []string
	if trashed {
		names, _ = (&tree{root: w.trash}).names("")
	}
	w.reading.Unlock()
	for _, name := range names {
		_ = removeAll(w.trash, name)
	}
}

func (w *Workspace) expireOldest() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	h := &w.history
	at := 0
	if len(h.items) > 0 && h.items[0].state == applied && h.items[0].seq == h.lastCommit {
		at++
	}
	if at >= len(h.items)-1 {
		return false
	}
	oldest := h.items[at]
	if h.disk <= w.options.MaxBytes && time.Since(time.Unix(0, oldest.time)) <= w.options.MaxAge {
		return false
	}
	// On a full disk, making room matters more than remembering the name.
	_ = w.noteExpired(oldest)
	w.throwAwayLocked(w.records, oldest.job.String())
	h.remove(oldest.job)
	return true
}

// throwAwayLocked leaves a folder for Prune to remove.
func (w *Workspace) throwAwayLocked(dir int, name string) {
	if unix.Renameat(dir, name, w.trash, rand.Text()) != nil {
		_ = removeAll(dir, name)
	}
	w.trashed = true
}

const expiredLine = "%s %d %d\n" // job, state, time

func (w *Workspace) noteExpired(it item) error {
	path := filepath.Join(w.stateDir, expiredFile)
	if st, err := os.Stat(path); err == nil && st.Size() > maxExpiredBytes {
		if err := os.Rename(path, path+".old"); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, expiredLine, it.job, it.state, it.time)
	return errors.Join(err, f.Close())
}

// anyExpired reports whether a line of the expired list starts with prefix and satisfies match.
func (w *Workspace) anyExpired(prefix string, match func(header) bool) bool {
	for _, name := range []string{expiredFile, expiredFile + ".old"} {
		data, _ := os.ReadFile(filepath.Join(w.stateDir, name))
		for line := range bytes.Lines(data) {
			if !bytes.HasPrefix(line, []byte(prefix)) {
				continue
			}
			var job string
			var h header
			if _, err := fmt.Sscanf(string(line), expiredLine, &job, &h.state, &h.time); err == nil && match(h) {
				return true
			}
		}
	}
	return false
}

// locate opens a job's record, wherever it is now.
func (w *Workspace) locate(job Job) (*record, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range slices.Backward(w.open) {
		if t.job == job {
			return openRecord(w.layers, t.name)
		}
	}
	return openRecord(w.records, job.String())
}

// read loads a job's record. The caller holds w.reading and closes the record.
func (w *Workspace) read(job Job) (*record, error) {
	if err := checkJob(job); err != nil {
		return nil, err
	}
	r, err := w.locate(job)
	if err == nil {
		err = r.load()
	}
	if errors.Is(err, ErrNoRecord) && w.anyExpired(job.String()+" ", func(header) bool { return true }) {
		return nil, ErrExpired
	}
	return r, err
}

// commits lists, newest first, an agent's applied jobs that satisfy match.
func (w *Workspace) commits(agent string, match func(header) bool) ([]item, error) {
	if err := w.loadHistory(); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	items := slices.Clone(w.history.items)
	for _, t := range w.open {
		items = append(items, item{t.job, t.header})
	}
	items = slices.DeleteFunc(items, func(it item) bool {
		return it.job.Agent != agent || it.state != applied || !match(it.header)
	})
	slices.SortFunc(items, func(a, b item) int { return bySeq(b, a) })
	return items, nil
}
