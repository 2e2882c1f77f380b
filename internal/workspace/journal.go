//go:build linux

package workspace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"
)

// state is how far a transaction has come. The values are stored.
type state uint64

const (
	staged state = iota // in memory only
	held
	prepared
	applied
	kept
)

const (
	journalMagic = "sluicej1"
	// headerSize fits in a sector, so that a disk writes the header whole or not at all.
	headerSize = 128
)

// header starts a journal, and is the only part of it that is ever overwritten.
type header struct {
	state state
	seq   uint64 // orders the records of a workspace
	time  int64  // Unix nanoseconds
	disk  int64  // what the record takes up
	// The manifest lists the entries. It is the last thing in the journal.
	manifestAt, manifestSize int64
	manifestSum              uint64
}

// A record is a layer with a journal.
type record struct {
	header
	dir, upper, journal int
	job                 Job
	entries             []*entry
	// staging says that the new files wait in the workspace's staging folder.
	staging bool
}

func (r *record) close() {
	closeAll(r.dir, r.upper, r.journal)
	r.dir, r.upper, r.journal = -1, -1, -1
}

// A codec writes or reads varints and strings, so that one function describes both directions.
type codec struct {
	data    []byte
	reading bool
	failed  bool
}

func number[T ~uint32 | ~uint64 | ~int64](c *codec, value *T) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*value))
		return
	}
	v, n := binary.Uvarint(c.data)
	c.failed = c.failed || n <= 0
	*value, c.data = T(v), c.data[max(n, 0):]
}

func (c *codec) string(s *string) {
	size := uint64(len(*s))
	number(c, &size)
	switch {
	case !c.reading:
		c.data = append(c.data, *s...)
	case size > uint64(len(c.data)):
		c.failed = true
	default:
		*s, c.data = string(c.data[:size]), c.data[size:]
	}
}

func (c *codec) header(h *header) {
	number(c, &h.state)
	number(c, &h.seq)
	number(c, &h.time)
	number(c, &h.disk)
	number(c, &h.manifestAt)
	number(c, &h.manifestSize)
	number(c, &h.manifestSum)
}

func (c *codec) node(n *node) {
	if number(c, &n.mode); !n.exists() {
		return
	}
	number(c, &n.uid)
	number(c, &n.gid)
	number(c, &n.nlink)
	number(c, &n.ino)
	number(c, &n.size)
	number(c, &n.disk)
	number(c, &n.mtime.Sec)
	number(c, &n.mtime.Nsec)
	number(c, &n.ctime)
	c.string(&n.link)
	number(c, &n.sum)
	number(c, &n.text)
}

func (c *codec) manifest(r *record) {
	c.string(&r.job.Agent)
	c.string(&r.job.ID)
	var staging uint32
	if r.staging {
		staging = 1
	}
	count := uint64(len(r.entries))
	number(c, &staging)
	number(c, &count)
	if c.reading {
		r.staging = staging == 1
	}
	for i := uint64(0); i < count && !c.failed; i++ {
		if c.reading {
			r.entries = append(r.entries, new(entry))
		}
		e := r.entries[i]
		c.string(&e.path)
		number(c, &e.flags)
		c.node(&e.before)
		c.node(&e.after)
	}
}

func (h header) encode() []byte {
	c := codec{data: append(make([]byte, 0, headerSize), journalMagic...)}
	c.header(&h)
	body := c.data[:headerSize-8]
	return binary.LittleEndian.AppendUint64(body, xxhash.Sum64(body))
}

// readHeader returns ErrNoRecord for a journal that was never written.
func readHeader(journal int) (header, error) {
	var h header
	data := make([]byte, headerSize)
	if _, err := descriptor(journal).ReadAt(data, 0); ignore(err, io.EOF) != nil {
		return h, err
	}
	body := data[:headerSize-8]
	if string(body[:len(journalMagic)]) != journalMagic || xxhash.Sum64(body) != binary.LittleEndian.Uint64(data[len(body):]) {
		return h, ErrNoRecord
	}
	(&codec{data: body[len(journalMagic):], reading: true}).header(&h)
	return h, nil
}

// openRecord opens a record and reads its header.
func openRecord(dir int, name string) (r *record, err error) {
	r = &record{upper: -1, journal: -1}
	if r.dir, err = unix.Openat(dir, name, dirFlags, 0); err == nil {
		r.journal, err = unix.Openat(r.dir, journalFile, unix.O_RDWR|unix.O_CLOEXEC, 0)
	}
	if err == nil {
		r.header, err = readHeader(r.journal)
	}
	if err != nil {
		r.close()
		if missing(err) {
			return nil, ErrNoRecord
		}
		return nil, pathError("read the record", name, err)
	}
	return r, nil
}

// load reads the rest of an open record, or closes it. A journal that power loss cut short gives
// ErrNoRecord: its Prepare never returned.
func (r *record) load() error {
	data := make([]byte, r.manifestSize)
	_, err := descriptor(r.journal).ReadAt(data, r.manifestAt)
	if errors.Is(err, io.EOF) || err == nil && xxhash.Sum64(data) != r.manifestSum {
		err = ErrNoRecord
	}
	if err == nil {
		c := codec{data: data, reading: true}
		if c.manifest(r); c.failed {
			err = errors.New("a journal is damaged")
		}
	}
	if err == nil {
		r.upper, err = unix.Openat(r.dir, upperDir, dirFlags, 0)
	}
	if err != nil {
		r.close()
	}
	return err
}

func loadRecord(dir int, name string) (*record, error) {
	r, err := openRecord(dir, name)
	if err != nil {
		return nil, err
	}
	return r, r.load()
}

// text reads content that the journal holds.
func (r *record) text(n node) ([]byte, error) {
	content := make([]byte, n.size)
	if _, err := descriptor(r.journal).ReadAt(content, n.text); err != nil {
		return nil, err
	}
	if sumBytes(content) != n.sum {
		return nil, fmt.Errorf("the journal of %s is damaged", r.job)
	}
	return content, nil
}

// oldPath is where, in the record's folder, an applied job keeps the file that entry i replaced.
func (r *record) oldPath(i int) string {
	if r.entries[i].is(saved) {
		return join(savedDir, strconv.Itoa(i))
	}
	return join(upperDir, r.entries[i].path)
}

// An appender adds to a journal.
type appender struct {
	fd      int
	flushed int64
	pending []byte
}

func (r *record) appender() *appender {
	return &appender{fd: r.journal, flushed: max(r.manifestAt+r.manifestSize, headerSize)}
}

func (a *appender) end() int64 { return a.flushed + int64(len(a.pending)) }

func (a *appender) flush() error {
	err := writeAt(a.fd, a.pending, a.flushed)
	a.flushed, a.pending = a.end(), a.pending[:0]
	return err
}

// finish adds the record's manifest, and returns the header that points to it.
func (a *appender) finish(r *record) (header, error) {
	h := r.header
	h.manifestAt = a.end()
	start := len(a.pending)
	c := codec{data: a.pending}
	c.manifest(r)
	a.pending = c.data
	h.manifestSize, h.manifestSum = int64(len(c.data)-start), xxhash.Sum64(c.data[start:])
	return h, a.flush()
}
