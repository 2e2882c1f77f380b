package intent

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode"
	"unicode/utf8"
)

const (
	example = `one JSON object, such as {"command": "ls"}`
	space   = " \t\r\n"
)

// A member's value is well-formed JSON, but for the UTF-8 of its strings and repeated names.
type member struct {
	name  string
	value jsontext.Value
}

// extract finds the intent among prose and fences, in one pass. With an error, it returns the
// members that it read of a broken intent.
func extract(raw []byte) ([]member, error) {
	if bytes.HasPrefix(raw, []byte("\xff\xfe")) || bytes.HasPrefix(raw, []byte("\xfe\xff")) {
		return nil, errors.New("the intent is in UTF-16; send it as UTF-8")
	}
	raw = bytes.TrimPrefix(raw, []byte("\ufeff"))
	if whole := jsontext.Value(raw); whole.Kind() != '{' && whole.IsValid() {
		return nil, fmt.Errorf("found %s; send %s", kindOf(whole), example)
	}
	var found, bystander []member
	for at := 0; at < len(raw); {
		start := nextObject(raw, at)
		if namesCommand(raw[at:start]) {
			return found, errors.New(`found "command" or "action" outside a valid JSON object; send only ` + example + ", without comments")
		}
		if start == len(raw) {
			break
		}
		members, size, err := readObject(raw[start:])
		if err != nil {
			// What a broken object holds is never an intent of its own.
			size = braced(raw[start:])
			if namesCommand(raw[start:start+size]) || size == len(raw) {
				return members, syntaxError(raw, start, err)
			}
		} else if !isCandidate(members) {
			bystander = members
		} else if found != nil {
			return nil, errors.New("found two JSON objects that could each be the intent; send one intent at a time")
		} else if found = members; continues(raw[start+size:]) {
			return found, errors.New(`the JSON object ends before its text does; check for an extra } or a " that is not written as \"`)
		}
		at = start + size
	}
	switch {
	case found != nil:
		return found, nil
	case bystander != nil:
		return bystander, nil // decoding it names the fields that are wrong
	default:
		return nil, errors.New(`found no JSON object with a "command"; send ` + example)
	}
}

// nextObject returns the index of the next brace that a key and a colon follow, or len(raw).
func nextObject(raw []byte, from int) int {
	for {
		brace := bytes.IndexByte(raw[from:], '{')
		if brace < 0 {
			return len(raw)
		}
		from += brace + 1
		key := bytes.TrimLeft(raw[from:], space)
		if colon := bytes.IndexAny(key, ":{}"); colon > 0 && key[colon] == ':' {
			word := bytes.TrimRight(key[:colon], space)
			if key[0] == '"' || !bytes.ContainsAny(word, space+"`") {
				return from - 1
			}
		}
	}
}

// readObject reads the object that text starts with, and tells how long it is.
func readObject(text []byte) ([]member, int, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	members := make([]member, 0, 4)
	if _, err := decoder.ReadToken(); err != nil {
		return nil, 0, err
	}
	for {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() == '}' {
			return members, int(decoder.InputOffset()), err
		}
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return members, 0, err
		}
		end := int(decoder.InputOffset())
		members = append(members, member{name, text[end-len(value) : end]})
	}
}

// braced returns the length of text up to the brace that closes its first one, or all of it.
func braced(text []byte) int {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == '{' && !quoted:
			depth++
		case c == '}' && !quoted:
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return len(text)
}

// namesCommand reports whether text has "command" or "action" as something like a JSON key.
func namesCommand(text []byte) bool {
	for _, key := range []string{"command", "action"} {
		for rest := text; ; {
			before, after, ok := bytes.Cut(rest, []byte(key))
			if !ok {
				break
			}
			rest = after
			opener, _ := utf8.DecodeLastRune(bytes.TrimRight(before, space))
			if closer, size := utf8.DecodeRune(after); isQuote(opener) && isQuote(closer) {
				after = after[size:]
			} else if opener != '{' {
				continue
			}
			if bytes.HasPrefix(bytes.TrimLeft(after, space), []byte(":")) {
				return true
			}
		}
	}
	return false
}

func isQuote(r rune) bool { return unicode.Is(unicode.Quotation_Mark, r) }

// isCandidate tells an intent, or a piece of one, from other JSON that the prose quotes.
func isCandidate(members []member) bool {
	return slices.ContainsFunc(members, func(m member) bool { return m.name == "action" || suggest(m.name) == "command" }) ||
		!slices.ContainsFunc(members, func(m member) bool { return !slices.Contains(fieldNames, m.name) })
}

// continues reports whether the text after an object reads as more of it.
func continues(after []byte) bool {
	if more, ok := bytes.CutPrefix(bytes.TrimLeft(after, space), []byte(",")); ok && jsontext.Value(more).Kind() == '"' {
		return true
	}
	line, _, _ := bytes.Cut(after, []byte("\n"))
	line, _, _ = bytes.Cut(line, []byte(`{"`))
	return bytes.Count(line, []byte(`"`))%2 == 1 && bytes.Contains(line, []byte("}"))
}

func syntaxError(raw []byte, start int, err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New(`the JSON object is cut off before its closing }; send it whole, with each " inside a string written as \"`)
	}
	before := raw[:min(start+int(syntax.ByteOffset), len(raw))]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Errorf(`the intent is not valid JSON at line %d, column %d: %w; use plain double quotes, no comments or trailing commas, and inside strings write \n, \" and \\`,
		1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(line), syntax.Err)
}
