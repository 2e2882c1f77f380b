package textsafe

import (
	"regexp"
	"strings"
	"sync"
)

var terminalCodes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`) })

// Plain drops the colours, cursor movements and carriage returns that output for a terminal has.
func Plain(s string) string {
	if strings.Contains(s, "\x1b") {
		s = terminalCodes().ReplaceAllString(s, "")
	}
	return strings.ReplaceAll(s, "\r\n", "\n")
}
