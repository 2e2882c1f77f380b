package output

import (
	"bytes"
	"slices"
	"strings"
)

// A class is a set of bytes that some part of a secret is made of. Only keyBody has the
// backslash and none has the double quote, so a secret in a JSON string ends before an escape.
type class int

const (
	alphanumeric class = iota
	upperOrDigit
	base64URL
	dotted
	base64Std
	keyBody
	bearer
	urlUser
	urlPassword
	shellWord
	separator
	classCount
)

func classMembers() (members [classCount][256]bool) {
	for b := range 256 {
		c := byte(b)
		alphanumericOr := func(others string) bool { return isAlphanumeric(c) || strings.IndexByte(others, c) >= 0 }
		visibleBut := func(others string) bool { return c > ' ' && c != 0x7f && strings.IndexByte(others+"\"'`\\<>", c) < 0 }
		members[alphanumeric][c] = isAlphanumeric(c)
		members[upperOrDigit][c] = isUpper(c) || isDigit(c)
		members[base64URL][c] = alphanumericOr("_-")
		members[dotted][c] = alphanumericOr("_-.")
		members[base64Std][c] = alphanumericOr("+/=")
		members[keyBody][c] = alphanumericOr(`+/=\`)
		members[bearer][c] = alphanumericOr("_-.~+/=")
		members[urlUser][c] = visibleBut("/?#[]:")
		members[urlPassword][c] = visibleBut("/?#")
		members[shellWord][c] = visibleBut("")
		members[separator][c] = strings.IndexByte(" \t\"'\\:=>,[", c) >= 0
	}
	return members
}

func isUpper(c byte) bool        { return 'A' <= c && c <= 'Z' }
func isLower(c byte) bool        { return 'a' <= c && c <= 'z' }
func isDigit(c byte) bool        { return '0' <= c && c <= '9' }
func isLetter(c byte) bool       { return isUpper(c) || isLower(c) }
func isAlphanumeric(c byte) bool { return isLetter(c) || isDigit(c) }

// startsWord reports whether a word can start after before. An escape such as \n, %3D, \u003d or
// a terminal's colour code ends in a letter or digit, but is no part of the next word.
func startsWord(before []byte) bool {
	back := func(n int) byte {
		if n > len(before) {
			return 0
		}
		return before[len(before)-n]
	}
	colour := (back(1) == 'm' || back(1) == 'K') && (isDigit(back(2)) || back(2) == '[')
	return !isAlphanumeric(back(1)) || back(2) == '\\' || back(3) == '%' || back(6) == '\\' && back(5) == 'u' || colour
}

// sample bounds the work of judging a value.
func sample(value []byte) []byte { return value[:min(len(value), 64)] }

func mixesCase(value []byte) bool {
	return slices.ContainsFunc(sample(value), isUpper) && slices.ContainsFunc(sample(value), isLower)
}

func mixesLettersAndDigits(value []byte) bool {
	return slices.ContainsFunc(sample(value), isLetter) && slices.ContainsFunc(sample(value), isDigit)
}

// looksRandom tells generated text from words and identifiers, which change between lower
// case, upper case and digits far less often.
func looksRandom(value []byte) bool {
	value = sample(value)
	changes := 0
	for i := 1; i < len(value); i++ {
		a, b := value[i-1], value[i]
		if isAlphanumeric(a) && isAlphanumeric(b) && (isDigit(a) != isDigit(b) || isLower(a) && isUpper(b)) {
			changes++
		}
	}
	return changes*6 >= len(value) && (mixesLettersAndDigits(value) || changes*4 >= len(value))
}

// isPlaceholder reports whether value only stands for a secret: ${TOKEN}, $TOKEN, %s, {{.Key}},
// ****, a marker.
func isPlaceholder(value []byte) bool {
	value = sample(value)
	if len(bytes.Trim(value, "*xX.")) == 0 {
		return true
	}
	switch rest := value[1:]; value[0] {
	case '{', '[', '(':
		return true
	case '$':
		return bytes.IndexAny(rest, "{(") == 0 || !mixesCase(rest) && !bytes.ContainsAny(rest, "!@#%^&*")
	case '%':
		return len(rest) < 2 || !isDigit(rest[0])
	}
	return slices.ContainsFunc([]string{"password", "passwd", "pass", "pwd", "token"}, func(word string) bool {
		return bytes.EqualFold(value, []byte(word))
	})
}
