package forward

import (
	"bytes"
	"errors"

	"github.com/sluice/sluice/internal/console/login"
)

// ErrTLS ends a connection whose cookies could not be seen.
var ErrTLS = errors.New("a TLS connection was refused, since the console's cookie could travel inside it")

// guard keeps the console's cookie from a job. Browsers send a cookie to every port of its host, and
// the job's page can send them to any name of this machine. It holds no byte back and changes no
// length, so any other protocol passes.
type guard struct {
	allowTLS bool
	// first has the stream's first bytes, and word those of the present line or cookie.
	first, word []byte
	// inCookies is set within a Cookie header, and hiding within the value of the console's.
	inCookies, hiding bool
}

const maxWord = 32

var (
	tlsStart     = []byte{0x16, 3}
	cookieHeader = []byte("cookie:")
	// A cookie that only HTTPS may carry also goes to http://localhost.
	cookieNames = [][]byte{[]byte(login.CookiePrefix), []byte(login.SecurePrefix + login.CookiePrefix)}
)

// clean takes the next bytes from the operator's side, and overwrites the cookie's value in them.
func (g *guard) clean(data []byte) error {
	g.first = append(g.first, data[:min(len(data), len(tlsStart)-len(g.first))]...)
	if !g.allowTLS && bytes.Equal(g.first, tlsStart) {
		return ErrTLS
	}
	for i, c := range data {
		switch {
		case c == '\r' || c == '\n':
			g.word, g.inCookies, g.hiding = g.word[:0], false, false
		case g.inCookies && c == ';':
			g.word, g.hiding = g.word[:0], false
		case g.hiding:
			data[i] = 'x'
		case g.inCookies && c == '=':
			g.hiding = bytes.HasPrefix(g.word, cookieNames[0]) || bytes.HasPrefix(g.word, cookieNames[1])
		case len(g.word) < maxWord && (c != ' ' || !g.inCookies):
			if g.word = append(g.word, c); !g.inCookies && c == ':' && bytes.EqualFold(g.word, cookieHeader) {
				g.word, g.inCookies = g.word[:0], true
			}
		}
	}
	return nil
}
