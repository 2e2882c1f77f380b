package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"slices"
)

// masker overwrites a secret in what a server sends back, so that an echo never shows it to the
// sandbox. Lengths stay as they were. A nil masker hides nothing.
type masker struct {
	// forms are the spellings of the secret, longest first.
	forms [][]byte
	// Each form's first stride probes are in seen, so a look at every stride-th place misses none.
	stride int
	seen   [1 << 16]bool
}

const (
	// A probe is a hash of this many bytes. No form is shorter.
	probeBytes = 4
	// maxStride keeps the probes of a long secret from filling the table.
	maxStride = 32
)

func probe(data []byte) uint16 {
	return uint16(binary.LittleEndian.Uint32(data) * 0x9E3779B1 >> 16)
}

func newMasker(forms []string) *masker {
	m := &masker{}
	for _, form := range slices.Compact(slices.Sorted(slices.Values(forms))) {
		m.forms = append(m.forms, []byte(form))
	}
	slices.SortStableFunc(m.forms, func(a, b []byte) int { return len(b) - len(a) })
	m.stride = min(len(m.forms[len(m.forms)-1])-probeBytes+1, maxStride)
	for _, form := range m.forms {
		for i := range m.stride {
			m.seen[probe(form[i:])] = true
		}
	}
	return m
}

func (m *masker) mask(data []byte) {
	var found [][]byte
	for i := 0; i+probeBytes <= len(data); i += m.stride {
		if !m.seen[probe(data[i:])] {
			continue
		}
		for start := max(0, i-m.stride+1); start <= i; start++ {
			if n := m.formAt(data[start:]); n > 0 {
				found = append(found, data[start:start+n])
			}
		}
	}
	// Only now, since forms can overlap.
	for _, form := range found {
		copy(form, bytes.Repeat([]byte{'*'}, len(form)))
	}
}

// formAt returns the length of the longest form that data starts with, or 0.
func (m *masker) formAt(data []byte) int {
	if m.seen[probe(data)] {
		for _, form := range m.forms {
			if bytes.HasPrefix(data, form) {
				return len(form)
			}
		}
	}
	return 0
}

func (m *masker) text(text string) string {
	if m == nil {
		return text
	}
	data := []byte(text)
	m.mask(data)
	return string(data)
}

// undecided returns the length of the longest end of data that more data could complete to a form.
func (m *masker) undecided(data []byte) int {
	for n := min(len(data), len(m.forms[0])-1); n > 0; n-- {
		if slices.ContainsFunc(m.forms, func(form []byte) bool { return len(form) > n && bytes.HasPrefix(form, data[len(data)-n:]) }) {
			return n
		}
	}
	return 0
}

func (m *masker) response(r *http.Response) error {
	encoding := r.Header.Get("Content-Encoding")
	if r.StatusCode == http.StatusSwitchingProtocols || r.Body != http.NoBody && encoding != "" && encoding != "identity" {
		return errors.New("the answer is encoded so that it cannot be searched for the credential")
	}
	m.body(r)
	return nil
}

func (m *masker) body(r *http.Response) {
	r.Body, r.Trailer = &maskedBody{masker: m, from: r.Body, response: r}, nil
}

func (m *masker) header(h http.Header) {
	for _, values := range h {
		for i := range values {
			values[i] = m.text(values[i])
		}
	}
}

type maskedBody struct {
	masker   *masker
	from     io.ReadCloser
	response *http.Response
	// pending starts with ready bytes that are masked, and goes on with undecided ones.
	pending, space []byte
	ready          int
	err            error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.ready == 0 && b.err == nil {
		b.space = slices.Grow(append(b.space[:0], b.pending...), max(len(p), 1))
		var n int
		n, b.err = b.from.Read(b.space[len(b.space):cap(b.space)])
		b.pending = b.space[:len(b.space)+n]
		if b.ready = len(b.pending); !errors.Is(b.err, io.EOF) {
			b.ready -= b.masker.undecided(b.pending)
		}
		b.masker.mask(b.pending)
	}
	if b.ready == 0 {
		return 0, b.err
	}
	n := copy(p, b.pending[:b.ready])
	b.pending, b.ready = b.pending[n:], b.ready-n
	return n, nil
}

// Close drops the trailers, which the transport has filled in by then.
func (b *maskedBody) Close() error {
	err := b.from.Close()
	b.response.Trailer = nil
	return err
}

// maskedWriter masks the headers of each answer, informational ones included.
type maskedWriter struct {
	http.ResponseWriter
	masker *masker
}

func (w maskedWriter) WriteHeader(status int) {
	w.masker.header(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
