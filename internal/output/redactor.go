// Package output removes secrets from text and streams, and bounds what is kept of a
// command's output. docs/redaction.md lists what counts as a secret.
package output

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"strconv"
)

// anchorBits sizes the table of anchors to stay in the processor's first cache.
const anchorBits = 14

// Redactor finds secrets. It is safe for concurrent use, and meant to be built once.
type Redactor struct {
	redactedPrefix, cutPrefix string
	members                   [classCount][256]bool

	// anchors marks the hashes of the three bytes that some rule starts with; byAnchor has
	// those rules. Near the end of the data, byFirstByte stands in for both.
	anchors     [1 << anchorBits]uint16
	byAnchor    [][]rule
	byFirstByte [256][]rule
}

// NewRedactor returns a redactor for the usual formats and for the given values, except those
// shorter than [MinSecretLength]. The tag installation is part of every marker.
func NewRedactor(installation string, secrets []string) *Redactor {
	r := &Redactor{
		redactedPrefix: "[redacted:" + installation + ":",
		cutPrefix:      "[cut:" + installation + ":",
		members:        classMembers(),
		byAnchor:       make([][]rule, 1),
	}
	for _, rule := range append(formatRules(), knownRules(secrets)...) {
		slot := &r.anchors[anchorHash([]byte(rule.anchor[:3]+" "))]
		if *slot == 0 {
			*slot = uint16(len(r.byAnchor))
			r.byAnchor = append(r.byAnchor, nil)
		}
		r.byAnchor[*slot] = append(r.byAnchor[*slot], rule)
		first := rule.anchor[0] | caseBit
		r.byFirstByte[first] = append(r.byFirstByte[first], rule)
	}
	return r
}

// anchorHash reads four bytes and hashes the first three, ignoring letter case.
func anchorHash(data []byte) uint32 {
	return (binary.LittleEndian.Uint32(data) | 0x202020) << 8 * 0x9e3779b1 >> (32 - anchorBits)
}

// String returns s with a marker for each secret, and the number of markers.
func (r *Redactor) String(s string) (string, int) {
	scan := scanner{redactor: r}
	if redacted := scan.feed([]byte(s), true); scan.count > 0 {
		return string(redacted), scan.count
	}
	return s, 0
}

// Writer redacts a stream. Its output is the same however the stream is split into writes.
type Writer struct {
	scan scanner
	to   io.Writer
	err  error
}

// Writer returns a writer that passes on at once all that can no longer be part of a secret or
// of an incomplete character.
func (r *Redactor) Writer(w io.Writer) *Writer { return &Writer{scan: scanner{redactor: r}, to: w} }

func (w *Writer) Write(p []byte) (n int, err error) {
	for n < len(p) && w.err == nil {
		piece := p[n:min(len(p), n+pieceSize)]
		if w.pass(piece, false); w.err == nil {
			n += len(piece)
		}
	}
	return n, w.err
}

// Close writes what was held back. It leaves the underlying writer open.
func (w *Writer) Close() error {
	if w.err == nil {
		w.pass(nil, true)
	}
	err := w.err
	w.err = fs.ErrClosed
	return err
}

// Count returns the number of markers written so far.
func (w *Writer) Count() int { return w.scan.count }

func (w *Writer) pass(data []byte, last bool) {
	if redacted := w.scan.feed(data, last); len(redacted) > 0 {
		_, w.err = w.to.Write(redacted)
	}
}

func (r *Redactor) cutMarker(size int64) string {
	return r.cutPrefix + " " + strconv.FormatInt(size, 10) + " bytes]"
}

// HasMarker reports whether data has a redaction or truncation marker of this installation.
func (r *Redactor) HasMarker(data []byte) bool {
	return bytes.Contains(data, []byte(r.redactedPrefix)) || bytes.Contains(data, []byte(r.cutPrefix))
}

// ReaderHasMarker is [Redactor.HasMarker] for a stream. It stops at the first marker.
func (r *Redactor) ReaderHasMarker(from io.Reader) (bool, error) {
	const firstRead = 4 << 10 // most files are small
	overlap := len(r.redactedPrefix)
	buffer := make([]byte, 0, overlap+firstRead)
	for {
		n, err := from.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		switch {
		case r.HasMarker(buffer):
			return true, nil
		case errors.Is(err, io.EOF):
			return false, nil
		case err != nil:
			return false, err
		}
		kept := buffer[max(0, len(buffer)-overlap):]
		if len(buffer) == cap(buffer) && cap(buffer) < pieceSize {
			buffer = make([]byte, 0, overlap+pieceSize)
		}
		buffer = append(buffer[:0], kept...)
	}
}
