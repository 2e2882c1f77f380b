package shell

import "strings"

// sed follows the commands of a sed script that reach past its input and output.
func (c *call) sed(script value) {
	s := script.text
	line := func() value {
		var text string
		text, s, _ = strings.Cut(s, "\n")
		return script.with(strings.TrimSpace(text))
	}
	for s != "" {
		command := s[0]
		s = s[1:]
		ok := true
		switch command {
		case '/':
			s, ok = skipDelimited(s, '/', true)
		case '\\':
			if ok = s != ""; ok {
				s, ok = skipDelimited(s[1:], s[0], true)
			}
		case 's', 'y': // flags follow, and read like commands
			if ok = s != ""; ok {
				delimiter := s[0]
				if s, ok = skipDelimited(s[1:], delimiter, command == 's'); ok {
					s, ok = skipDelimited(s, delimiter, false)
					s = strings.TrimLeft(s, "gpiImM0123456789")
				}
			}
		case 'a', 'i', 'c', '#':
			for strings.HasSuffix(line().text, `\`) {
			}
		case ':', 'b', 't', 'T':
			s = strings.TrimLeftFunc(s, func(r rune) bool { return r != ';' && r != '\n' })
		case 'r', 'R':
			c.access(OpRead, c.dir, line())
		case 'w', 'W':
			if name := line(); name.text != "/dev/stdout" {
				c.access(OpWrite, c.dir, name)
			}
		case 'e':
			c.kind = KindRun
			if text := line(); text.text != "" && text.text[0] != ';' && text.text[0] != 'g' {
				c.a.helperCommand(text)
			}
		case Unknown[0]: // most likely a line number, but not certainly
			c.kind = max(c.kind, KindEdit)
		default:
			ok = strings.IndexByte(" \t\n;,~+$!{}=0123456789IMdDgGhHlnNpPqQxzF", command) >= 0
		}
		if !ok {
			c.kind = KindRun
			return
		}
	}
}

// skipDelimited returns what follows the next delimiter that is not escaped or, in a regular
// expression, inside brackets.
func skipDelimited(s string, delimiter byte, regex bool) (string, bool) {
	for i := 0; i < len(s); i++ {
		switch {
		case s[i] == delimiter:
			return s[i+1:], true
		case s[i] == '\\':
			i++
		case s[i] == '[' && regex && i+2 < len(s):
			end := strings.IndexByte(s[i+2:], ']')
			if end < 0 {
				return "", false
			}
			i += 2 + end
		}
	}
	return "", false
}

// awk follows the parts of an awk program that run commands or write files.
func (c *call) awk(script value) {
	if !script.known() {
		c.kind = KindRun
	}
	var (
		printing bool // in a print statement, where > redirects
		depth    int  // of parentheses
		previous = byte('{')
		last     value // the latest string literal
	)
	for s := script.text; s != ""; {
		char, rest := s[0], s[1:]
		switch {
		case char == '"':
			last, rest = awkString(s)
		case char == '/' && strings.IndexByte("{}(,;!~&|=\n", previous) >= 0:
			if after, ok := skipDelimited(rest, '/', true); ok {
				rest = after
			} else {
				c.kind = KindRun
				return
			}
		case char == '#':
			rest = strings.TrimLeftFunc(rest, func(r rune) bool { return r != '\n' })
		case char == '(':
			depth++
		case char == ')':
			depth--
		case char == ';' || char == '}' || char == '\n' && previous != ',' && previous != '\\':
			printing = false
		case strings.HasPrefix(s, "print"):
			printing, depth = true, 0
		case strings.HasPrefix(s, "system"):
			if after, ok := strings.CutPrefix(strings.TrimLeft(s[len("system"):], " "), "("); ok {
				c.awkRuns(awkOperand(after))
			}
		case strings.HasPrefix(s, "||"):
			rest = s[2:]
		case char == '|' && printing:
			c.awkRuns(awkOperand(rest))
		case char == '|' && previous == '"':
			c.awkRuns(last)
		case char == '|' || char == '@':
			c.kind = KindRun
		case char == '>' && printing && depth == 0:
			rest = strings.TrimPrefix(rest, ">")
			if name := awkOperand(rest); name.text != "/dev/stderr" && name.text != "/dev/stdout" {
				c.access(OpWrite, c.dir, name)
			}
		case char == '<' && strings.HasPrefix(strings.TrimLeft(rest, " "), `"/`):
			c.access(OpRead, c.dir, awkOperand(rest))
		}
		if char != ' ' && char != '\t' {
			previous = char
		}
		s = rest
	}
}

func (c *call) awkRuns(command value) {
	c.kind = KindRun
	if _, err := Parse(strings.ReplaceAll(command.text, Unknown, placeholder)); err == nil {
		c.a.helperCommand(command)
	}
}

// awkString reads the string literal that s starts with.
func awkString(s string) (value, string) {
	rest, ok := skipDelimited(s[1:], '"', false)
	if !ok {
		return unknown, ""
	}
	return value{text: unescape(s[1:len(s)-len(rest)-1], ' ')}, rest
}

// awkOperand returns what is known of the expression that s starts with.
func awkOperand(s string) value {
	if s = strings.TrimLeft(s, " "); !strings.HasPrefix(s, `"`) {
		return unknown
	}
	v, rest := awkString(s)
	if rest = strings.TrimLeft(rest, " "); rest != "" && strings.IndexByte(");}\n", rest[0]) < 0 {
		v.text += Unknown
	}
	return v
}
