package cli

import (
	"cmp"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sluice/sluice/internal/keyring"
)

// curlLine returns a command that tries the HTTP API as the default agent. It holds no secret,
// and curl wipes the token from its arguments.
func (g *globals) curlLine(local string) string {
	word := func(text string) string {
		quoted, _ := syntax.Quote(text, syntax.LangBash) // fails only for a NUL
		return quoted
	}
	path, body := "/v1/run", `{"command": "ls"}`
	if g.config.Chat.URL != "" {
		path, body = "/chat", `{"session_id": "test-001", "message": "What is in this folder?"}`
	}
	words := []string{"curl", "--oauth2-bearer", `"$(cat ` + word(g.keyring().TokenPath(keyring.DefaultAgent)) + `)"`}
	if settings := g.config.HTTP; settings.Cert != "" && settings.URL == "" {
		words = append(words, "--cacert", word(settings.Cert))
	}
	return strings.Join(append(words, word(cmp.Or(g.config.HTTP.URL, local)+path), "-d", word(body)), " ")
}
