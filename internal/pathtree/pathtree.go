// Package pathtree compares clean, absolute, slash-separated paths without touching a disk.
package pathtree

import "strings"

// Within reports whether path is dir or lies under it. Nothing is within an empty dir.
func Within(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && dir != "" && (rest == "" || rest[0] == '/' || dir == "/")
}
