// Package spell suggests the name that a mistyped one stands for.
package spell

import (
	"fmt"
	"strings"
)

// maxWord bounds the work spent on one word. No name is this long.
const maxWord = 128

// Nearest returns the candidate closest to word, or "" if none is close. Letter case and
// the separators in "workingDir", "working-dir" and "working_dir" make no difference.
func Nearest(word string, candidates []string) string {
	if len(word) > maxWord {
		return ""
	}
	typed := fold(word)
	if typed == "" {
		return ""
	}
	allowed := max(1, len(typed)/3)
	best, bestCost := "", allowed+2
	for _, candidate := range candidates {
		name := fold(candidate)
		cost := distance(typed, name)
		if cost > allowed || cost >= max(len(typed), len(name)) {
			if !extends(typed, name) && !extends(name, typed) {
				continue
			}
			cost = allowed + 1
		}
		if cost < bestCost {
			best, bestCost = candidate, cost
		}
	}
	return best
}

// Hint completes an error about an unknown word, with the nearest candidate or else all of them.
func Hint(word string, candidates []string) string {
	if nearest := Nearest(word, candidates); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "expected one of: " + strings.Join(candidates, ", ")
}

func fold(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(s))
}

// extends reports whether long is short with more at one end, as "timeoutseconds" is "timeout".
func extends(long, short string) bool {
	return len(short) >= 3 && (strings.HasPrefix(long, short) || strings.HasSuffix(long, short))
}

// distance counts the insertions, deletions, replacements and swaps of neighbours from a to b.
func distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := previous[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
