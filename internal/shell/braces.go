package shell

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxSequence is the longest {1..n} that is written out. A longer one is just "some number".
const maxSequence = 32

// braces returns the words that brace expansion makes of w.
func (a *analyzer) braces(w *syntax.Word) [][]syntax.WordPart {
	opening := 0
	for _, part := range w.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			opening += strings.Count(lit.Value, "{")
		}
	}
	if opening > MaxDepth {
		a.refuse("one word has more than %d unquoted braces", MaxDepth)
	}
	if opening > 0 {
		if split := (syntax.Word{Parts: w.Parts}); syntax.SplitBraces(&split) {
			return a.spread(split.Parts)
		}
	}
	return [][]syntax.WordPart{w.Parts}
}

func (a *analyzer) spread(parts []syntax.WordPart) [][]syntax.WordPart {
	words := [][]syntax.WordPart{nil}
	for _, part := range parts {
		endings := [][]syntax.WordPart{{part}}
		if brace, ok := part.(*syntax.BraceExp); ok {
			endings = a.alternatives(brace)
		}
		a.checkBraces(len(words) * len(endings))
		longer := make([][]syntax.WordPart, 0, len(words)*len(endings))
		for _, word := range words {
			for _, ending := range endings {
				a.spend(16 * (len(word) + len(ending)))
				longer = append(longer, slices.Concat(word, ending))
			}
		}
		words = longer
	}
	for i, word := range words {
		words[i] = joinLeadingLiterals(word)
	}
	return words
}

// joinLeadingLiterals lets tilde expansion see the whole start of a word such as ~{,/x}.
func joinLeadingLiterals(parts []syntax.WordPart) []syntax.WordPart {
	for len(parts) > 1 {
		first, ok := parts[0].(*syntax.Lit)
		second, ok2 := parts[1].(*syntax.Lit)
		if !ok || !ok2 {
			break
		}
		parts = parts[1:]
		parts[0] = &syntax.Lit{Value: first.Value + second.Value}
	}
	return parts
}

func (a *analyzer) checkBraces(words int) {
	if words > MaxBraceWords {
		a.refuse("a brace expansion makes more than %d words", MaxBraceWords)
	}
}

func (a *analyzer) alternatives(brace *syntax.BraceExp) (words [][]syntax.WordPart) {
	if !brace.Sequence {
		for _, element := range brace.Elems {
			words = append(words, a.spread(element.Parts)...)
			a.checkBraces(len(words))
		}
		return words
	}
	for _, text := range sequence(brace.Elems) {
		words = append(words, []syntax.WordPart{&syntax.Lit{Value: text}})
	}
	return words
}

func sequence(bounds []*syntax.Word) (items []string) {
	first, last := bounds[0].Lit(), bounds[1].Lit()
	from, err := strconv.ParseInt(first, 10, 32)
	to, err2 := strconv.ParseInt(last, 10, 32)
	letters := err != nil && len(first) == 1 && len(last) == 1
	padded := len(first) > 1 && first[0] == '0' || len(last) > 1 && last[0] == '0'
	if letters {
		from, to = int64(first[0]), int64(last[0])
	} else if err != nil || err2 != nil || padded || max(from-to, to-from) > maxSequence {
		return []string{Unknown}
	}
	var step int64
	if len(bounds) > 2 {
		step, _ = strconv.ParseInt(bounds[2].Lit(), 10, 32)
	}
	if step = max(step, -step, 1); to < from {
		step = -step
	}
	for n := from; min(from, to) <= n && n <= max(from, to); n += step {
		if letters {
			items = append(items, string(rune(n)))
		} else {
			items = append(items, strconv.FormatInt(n, 10))
		}
	}
	return items
}
