package forward

import (
	"errors"
	"slices"
	"testing"
)

// pass sends text through a guard in pieces of a size.
func pass(g guard, text string, size int) (string, error) {
	data := []byte(text)
	for piece := range slices.Chunk(data, size) {
		if err := g.clean(piece); err != nil {
			return "", err
		}
	}
	return string(data), nil
}

func TestGuardHidesOnlyTheConsolesCookie(t *testing.T) {
	const get, untouched = "GET / HTTP/1.1\r\n", ""
	for text, want := range map[string]string{
		get + "Cookie: sluice-ab12=TOKEN\r\nA: b\r\n":         get + "Cookie: sluice-ab12=xxxxx\r\nA: b\r\n",
		get + `cookie:a="; __Host-sluice-1=T; b=2;sluice-2=U`: get + `cookie:a="; __Host-sluice-1=x; b=2;sluice-2=x`,
		"a body" + get + "COOKIE: nameless; sluice-1=T=T\n":   "a body" + get + "COOKIE: nameless; sluice-1=xxx\n",
		get + "Cookie: my-sluice-1=a; b=sluice-1=c\r\n":       untouched,
		get + "X-Cookie: sluice-1=a\r\n\r\nsluice-1=a":        untouched,
		"\x16\x00\x16\x03\xff\n":                              untouched,
	} {
		if want == untouched {
			want = text
		}
		for size := 1; size <= len(text); size++ {
			if got, err := pass(guard{}, text, size); got != want {
				t.Fatalf("in pieces of %d, %q became %q, %v", size, text, got, err)
			}
		}
	}
}

func TestGuardRefusesTLS(t *testing.T) {
	const hello = "\x16\x03\x01\x02\x00"
	for size := 1; size <= len(hello); size++ {
		if _, err := pass(guard{}, hello, size); !errors.Is(err, ErrTLS) {
			t.Errorf("in pieces of %d: %v", size, err)
		}
	}
	if got, err := pass(guard{allowTLS: true}, hello, 1); got != hello {
		t.Errorf("once allowed: %q, %v", got, err)
	}
}
