package textsafe

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ in, line, block string }{
		{`é 日本 "a\b" �`, `é 日本 "a\b" �`, `é 日本 "a\b" �`},
		{"a\tb\r\n", `a\tb\r\n`, "a\tb\\r\n"},
		{"\x1b[2J\x00\x7f\u009b", `\x1b[2J\x00\x7f\u009b`, `\x1b[2J\x00\x7f\u009b`},
		{"a\u202eb\u200b\u2028", `a\u202eb\u200b\u2028`, `a\u202eb\u200b\u2028`},
		{"\u3164\u00a0\ufe0f\U000e0041", `\u3164\u00a0\ufe0f\U000e0041`, `\u3164\u00a0\ufe0f\U000e0041`},
		{"\xff\xe6\x97", `\xff\xe6\x97`, `\xff\xe6\x97`},
	} {
		if line, block := Visible(c.in), Block(c.in); line != c.line || block != c.block {
			t.Errorf("%q gave %q and %q, want %q and %q", c.in, line, block, c.line, c.block)
		}
	}
}

func TestVisibleIsPrintableAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		got := Visible(rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")))
		unprintable := strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) })
		if unprintable || !utf8.ValidString(got) || Visible(got) != got {
			t.Fatalf("got %q", got)
		}
	})
}
