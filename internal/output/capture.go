package output

import (
	"bytes"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/wire"
)

// MaxFrameData bounds the bytes that one output frame carries.
const MaxFrameData = 64 << 10

// Limits bounds what is kept of a command's output, in bytes.
type Limits struct {
	// Live is for the frames of both streams together, not counting the tails.
	Live int64
	// Result is for each stream's head and tail together, and also for the tail after a gap.
	Result int
	// Renewal, if set, is how long after the live limit is reached a sixteenth of it is allowed again.
	Renewal time.Duration
}

// Summary is a command's output as its result gives it.
type Summary struct {
	// Stdout and Stderr are valid UTF-8, with a marker where bytes were cut.
	Stdout, Stderr       string
	StdoutCut, StderrCut int64
	Truncated            bool
	// Redactions leaves out secrets in the bulk that was dropped unread.
	Redactions int
}

// Capture turns a command's output into redacted frames and a [Summary], in constant memory.
type Capture struct {
	redactor *Redactor
	emit     func(wire.Frame)
	limits   Limits

	mu               sync.Mutex // guards all below, and is held during emit
	liveLeft         int64
	closed, renewing bool
	stdout, stderr   stream
}

// NewCapture returns a capture that calls emit with one unnumbered frame at a time, in the
// order of the writes. The frames own their bytes.
func NewCapture(r *Redactor, limits Limits, emit func(wire.Frame)) *Capture {
	c := &Capture{redactor: r, emit: emit, limits: limits, liveLeft: limits.Live}
	c.stdout = stream{
		capture: c, name: wire.Stdout, scan: scanner{redactor: r},
		kept: ring{size: limits.Result}, unread: ring{size: reach + limits.Result},
	}
	c.stderr = c.stdout
	c.stderr.name = wire.Stderr
	return c
}

// Stdout takes the command's standard output.
func (c *Capture) Stdout() io.Writer { return &c.stdout }

// Stderr takes the command's standard error. It may be written at the same time as Stdout.
func (c *Capture) Stderr() io.Writer { return &c.stderr }

// Close emits what was held back and, for a stream that went past the live limit, a gap and
// the tail. Later writes fail.
func (c *Capture) Close() Summary {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.closed = true
		c.stdout.catchUp(true)
		c.stderr.catchUp(true)
	}
	summary := Summary{Redactions: c.stdout.scan.count + c.stderr.scan.count}
	summary.Stdout, summary.StdoutCut = c.stdout.summary()
	summary.Stderr, summary.StderrCut = c.stderr.summary()
	summary.Truncated = summary.StdoutCut+summary.StderrCut > 0
	return summary
}

// renew emits a gap and the tail of each stream that went past the live limit, and streams again.
func (c *Capture) renew() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range []*stream{&c.stdout, &c.stderr} {
		if s.capped && !c.closed {
			s.catchUp(false)
			s.capped, s.sent, s.unread = false, s.kept.total, ring{size: s.unread.size}
		}
	}
	c.liveLeft, c.renewing = c.limits.Live/16, false
}

type stream struct {
	capture *Capture
	name    wire.Stream
	scan    scanner
	sent    int64 // redacted bytes emitted
	capped  bool  // a write came after the live limit

	// kept has the end of the redacted stream, and head its start once kept has overflowed.
	kept       ring
	head       []byte
	overflowed bool
	// unread has the end of the raw stream, once only that is still wanted.
	unread ring
}

func (s *stream) Write(p []byte) (int, error) {
	c := s.capture
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return 0, fs.ErrClosed
	}
	for rest := p; len(rest) > 0; {
		size := min(len(rest), pieceSize)
		if s.capped = c.liveLeft <= 0; !s.capped {
			size = int(min(int64(size), c.liveLeft))
		} else if s.overflowed {
			s.unread.write(rest)
			break
		}
		redacted := s.scan.feed(rest[:size], false)
		c.liveLeft -= int64(max(size, len(redacted)))
		s.take(redacted)
		rest = rest[size:]
	}
	if s.capped && c.limits.Renewal > 0 && !c.renewing {
		c.renewing = true
		time.AfterFunc(c.limits.Renewal, c.renew)
	}
	return len(p), nil
}

func (s *stream) take(redacted []byte) {
	if !s.overflowed && s.kept.total+int64(len(redacted)) > int64(s.kept.size) {
		s.overflowed = true
		s.head = slices.Concat(s.kept.data, redacted)[:s.kept.size/2]
	}
	s.kept.write(redacted)
	if !s.capped {
		s.send(redacted)
	}
}

func (s *stream) send(data []byte) {
	s.sent += int64(len(data))
	for len(data) > 0 {
		size := len(data)
		if size > MaxFrameData {
			size = MaxFrameData - incompleteTail(data[:MaxFrameData])
		}
		frame := wire.OutputFrame(s.name, data[:size])
		frame.Base64 = bytes.Clone(frame.Base64)
		s.capture.emit(frame)
		data = data[size:]
	}
}

func (s *stream) catchUp(last bool) {
	raw := s.unread.last(s.unread.total)
	if lost := s.unread.total - int64(len(raw)); lost > 0 {
		// Start afresh, and read the look-behind only for secrets that reach into the tail.
		held := len(s.scan.data) - s.scan.done
		s.kept.skip(int64(held) + lost + reach)
		s.scan = scanner{redactor: s.scan.redactor, count: s.scan.count, resume: contextSize, done: reach}
	}
	s.take(s.scan.feed(raw, last))

	unsent := s.kept.total - s.sent
	tail := s.kept.last(unsent)
	if int64(len(tail)) < unsent {
		tail = fromCharacter(tail)
		s.capture.emit(wire.Frame{Type: wire.FrameGap, Stream: s.name, Bytes: unsent - int64(len(tail))})
	}
	s.send(tail)
}

func (s *stream) summary() (text string, cut int64) {
	if !s.overflowed {
		return validText(s.kept.data), 0
	}
	head := s.head[:len(s.head)-incompleteTail(s.head)]
	tail := fromCharacter(s.kept.last(int64(s.kept.size - len(s.head))))
	cut = s.kept.total - int64(len(head)+len(tail))
	return validText(head) + "\n" + s.capture.redactor.cutMarker(cut) + "\n" + validText(tail), cut
}

// fromCharacter drops the rest of a character whose start was cut off.
func fromCharacter(data []byte) []byte {
	for n := 1; n < utf8.UTFMax && len(data) > 0 && !utf8.RuneStart(data[0]); n++ {
		data = data[1:]
	}
	return data
}

func validText(data []byte) string { return strings.ToValidUTF8(string(data), "\uFFFD") }
