package output

import (
	"cmp"
	"slices"
	"unicode/utf8"
)

const (
	// pieceSize bounds what a scanner takes at once, and so its memory.
	pieceSize = 64 << 10
	// contextSize is how far a rule may look before its anchor.
	contextSize = 8
	// maxToken and maxPrivateKey bound one secret.
	maxToken      = 16 << 10
	maxPrivateKey = 64 << 10
	// reach is the most that lies between the start of a rule's context and the end of its secret.
	reach = maxPrivateKey + 2*maxToken

	caseBit = 0x20
)

// A rule finds one kind of secret where its anchor, of three bytes or more, occurs.
type rule struct {
	anchor, kind string
	// find reads only through the scanner's methods, from position i, where the anchor may or
	// may not be. It sets s.start as soon as it knows where the secret would start, and returns
	// where it ends, or 0.
	find func(s *scanner, i int) int
}

type span struct {
	anchor, start, end int
	kind               string
}

// A scanner redacts one stream. Each position is judged by itself from the bytes around it, and
// overlapping secrets share a marker. So the result does not depend on how the stream is split,
// and scanning can start anywhere, given [reach] bytes of look-behind.
type scanner struct {
	redactor *Redactor
	count    int

	data   []byte
	resume int // anchors before this have been dealt with
	done   int // bytes before this have been passed on or replaced

	// What the current rule has found out.
	start   int
	starved bool // it looked past the end of data

	// runs keeps the last run of each class, so that no text makes the rules read it again and again.
	runs  [classCount]struct{ start, end int }
	spans []span
	out   []byte
}

// feed takes more of the stream and returns what is settled, valid until the next call.
func (s *scanner) feed(more []byte, last bool) []byte {
	if drop := min(s.resume, s.done) - contextSize; drop > 0 {
		s.data = s.data[:copy(s.data, s.data[drop:])]
		s.resume, s.done = s.resume-drop, s.done-drop
		clear(s.runs[:])
	}
	s.data = append(s.data, more...)
	hold := s.findSpans(last)
	if !last {
		hold = min(hold, len(s.data)-incompleteTail(s.data))
	}
	// Of two rules for the same bytes, the one anchored in them knows best what they are.
	slices.SortStableFunc(s.spans, func(a, b span) int { return cmp.Or(a.start-b.start, b.anchor-a.anchor) })
	s.out = s.out[:0]
	for _, span := range s.spans {
		if span.start >= hold {
			s.resume = min(s.resume, span.anchor)
			continue
		}
		if span.start >= s.done {
			s.out = append(s.out, s.data[s.done:span.start]...)
			s.out = append(append(append(s.out, s.redactor.redactedPrefix...), span.kind...), ']')
			s.count++
		}
		s.done = max(s.done, span.end)
	}
	plain := s.data[s.done:max(s.done, hold)]
	s.done += len(plain)
	if len(s.out) == 0 {
		return plain
	}
	s.out = append(s.out, plain...)
	return s.out
}

// findSpans fills s.spans, and returns the first position that more data could make a secret.
func (s *scanner) findSpans(last bool) (hold int) {
	r, data, i := s.redactor, s.data, s.resume
	hold, s.resume, s.spans = len(data), len(data), s.spans[:0]
	for ; i < len(data); i++ {
		var rules []rule
		if i = r.nextAnchor(data, i); i+4 <= len(data) {
			rules = r.byAnchor[r.anchors[anchorHash(data[i:])]]
		} else if !last {
			rules = r.byFirstByte[data[i]|caseBit]
		}
		for j := range rules {
			s.start, s.starved = len(data), false
			end := rules[j].find(s, i)
			if s.starved && !last {
				hold, s.resume = min(hold, s.start), min(s.resume, i)
			} else if end > s.start {
				s.spans = append(s.spans, span{i, s.start, end, rules[j].kind})
			}
		}
	}
	return hold
}

// nextAnchor is the hot loop. It stops short of the last three bytes.
func (r *Redactor) nextAnchor(data []byte, i int) int {
	at := func(window []byte) uint16 { return r.anchors[anchorHash(window)] }
	for ; i+7 <= len(data); i += 4 {
		if w := data[i : i+7 : i+7]; at(w)|at(w[1:])|at(w[2:])|at(w[3:]) != 0 {
			break
		}
	}
	for i+4 <= len(data) && at(data[i:]) == 0 {
		i++
	}
	return i
}

// at returns the byte at i, or 0 past the end.
func (s *scanner) at(i int) byte {
	if i >= len(s.data) {
		s.starved = true
		return 0
	}
	return s.data[i]
}

// has reports whether text is at i.
func (s *scanner) has(i int, text string) bool {
	n := min(len(text), len(s.data)-i)
	if string(s.data[i:i+n]) != text[:n] {
		return false
	}
	s.starved = s.starved || n < len(text)
	return n == len(text)
}

// hasName is like has for a lower-case name. It ignores letter case, and reads - as _.
func (s *scanner) hasName(i int, name string) bool {
	for j := range len(name) {
		c := s.at(i + j)
		if c != name[j] && (!isUpper(c) || c|caseBit != name[j]) && (c != '-' || name[j] != '_') {
			return false
		}
	}
	return true
}

// run returns the end of the bytes of class c that start at i, taking at most limit.
func (s *scanner) run(c class, i, limit int) int {
	known := &s.runs[c]
	if i < known.start || i > known.end {
		known.start, known.end = i, i
	}
	members, data, end := &s.redactor.members[c], s.data[:min(len(s.data), i+limit)], known.end
	for end < len(data) && members[data[end]] {
		end++
	}
	known.end = end
	if end >= i+limit {
		return i + limit
	}
	s.starved = s.starved || end == len(s.data)
	return end
}

// incompleteTail counts the bytes at the end of data that more bytes could make a character.
func incompleteTail(data []byte) int {
	for n := 1; n < utf8.UTFMax && n <= len(data); n++ {
		if tail := data[len(data)-n:]; !utf8.FullRune(tail) {
			return n
		}
	}
	return 0
}
