package textsafe

import "strings"

// Shorten returns s as valid UTF-8, cut to about limit bytes with an ellipsis if it is longer.
func Shorten(s string, limit int) string {
	if len(s) <= limit {
		return strings.ToValidUTF8(s, "\ufffd")
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}
