package shell

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// value is a word, or the bytes on a stream. Its text may hold [Unknown].
type value struct {
	text  string
	marks mark
}

type mark uint8

const (
	markGlob       mark = 1 << iota // its wildcards are live
	markDownloaded                  // its unknown part came from another host
	markUnset                       // its unknown part is a variable that nothing sets
	markInexact                     // a filter may have dropped or reordered parts of it
	markFile                        // it is exactly the content of a file
)

var unknown = value{text: Unknown}

func (v value) known() bool         { return !strings.Contains(v.text, Unknown) }
func (v value) is(m mark) bool      { return v.marks&m != 0 }
func (v value) with(t string) value { return value{t, v.marks} }

// opaque reports whether not even the start of v is known.
func (v value) opaque() bool {
	return strings.HasPrefix(strings.TrimLeft(v.text, " \t\n"), Unknown)
}

// derived returns unknown text that was made from v.
func (v value) derived() value { return value{Unknown, v.marks & markDownloaded} }

func (a *analyzer) join(values []value, separator string) value {
	if len(values) == 1 {
		return values[0]
	}
	var text strings.Builder
	var marks mark
	for i, v := range values {
		a.spend(len(v.text) + len(separator))
		if i > 0 {
			text.WriteString(separator)
		}
		text.WriteString(v.text)
		marks |= v.marks
	}
	return value{text.String(), marks}
}

// split cuts v at any of the separators and drops empty pieces.
func (a *analyzer) split(v value, separators string) []value {
	var pieces []value
	for piece := range strings.FieldsFuncSeq(v.text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		a.spend(wordCost + len(piece))
		pieces = append(pieces, v.with(piece))
	}
	return pieces
}

func texts(values []value) []string {
	if len(values) == 0 {
		return nil
	}
	out := make([]string, len(values))
	for i, v := range values {
		out[i] = v.text
	}
	return out
}

// unescape resolves the backslash escapes of $'...', printf and echo -e. A NUL becomes nul.
func unescape(s string, nul byte) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		if s[i] != '\\' || i+1 == len(s) {
			out = append(out, s[i])
			continue
		}
		i++
		if at := strings.IndexByte(`abeEfnrtv\'"?`, s[i]); at >= 0 {
			out = append(out, "\a\b\x1b\x1b\f\n\r\t\v\\'\"?"[at])
			continue
		}
		from, base, width := i+1, 16, 0
		switch c := s[i]; {
		case c == 'x':
			width = 2
		case c == 'u':
			width = 4
		case c == 'U':
			width = 8
		case c >= '0' && c <= '7':
			from, base, width = i, 8, 3
		}
		code, digits := leadingNumber(s[from:min(len(s), from+width)], base)
		switch {
		case digits == 0:
			out = append(out, '\\', s[i])
			continue
		case width > 3 && code != 0:
			out = utf8.AppendRune(out, rune(code))
		case byte(code) == 0:
			out = append(out, nul)
		default:
			out = append(out, byte(code))
		}
		i = from + digits - 1
	}
	return string(out)
}

func leadingNumber(s string, base int) (number uint64, digits int) {
	for digits = len(s); digits > 0; digits-- {
		if n, err := strconv.ParseUint(s[:digits], base, 32); err == nil {
			return n, digits
		}
	}
	return 0, 0
}
