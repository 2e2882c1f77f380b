package shell

import (
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// placeholder takes the place of [Unknown] in text that is parsed again.
const placeholder = "\U0010FFFD"

type quoting uint8

const (
	unquoted quoting = iota
	inQuotes
	inDocument
	inDefault // unquoted, in the word of ${name:-word}, where literal text is split too
)

// expansion builds the fields of one word.
type expansion struct {
	a      *analyzer
	splits bool
	fields []value
	buffer []byte
	marks  mark
	open   bool // the current field exists, even if it is empty
}

func (a *analyzer) words(words []*syntax.Word) []value {
	if len(words) == 0 {
		return nil
	}
	fields := make([]value, 0, len(words))
	for _, w := range words {
		fields = a.word(fields, w)
	}
	return fields
}

// word appends the fields that w expands to.
func (a *analyzer) word(fields []value, w *syntax.Word) []value {
	if text, ok := a.plain(w); ok {
		return append(fields, value{text: text})
	}
	e := expansion{a: a, splits: true, fields: fields}
	for _, parts := range a.braces(w) {
		e.parts(e.tilde(parts), unquoted)
		e.endField()
	}
	return e.fields
}

// text expands w to one value, as in an assignment.
func (a *analyzer) text(w *syntax.Word) value {
	if w == nil {
		return value{}
	}
	if text, ok := a.plain(w); ok {
		return value{text: text}
	}
	e := expansion{a: a}
	e.parts(e.tilde(w.Parts), unquoted)
	return e.value()
}

// plain returns the text of a word that needs no expansion, as most do not.
func (a *analyzer) plain(w *syntax.Word) (text string, ok bool) {
	if len(w.Parts) != 1 {
		return "", false
	}
	switch part := w.Parts[0].(type) {
	case *syntax.Lit:
		text, ok = part.Value, !strings.ContainsAny(part.Value, `\{~*?[`)
	case *syntax.SglQuoted:
		text, ok = part.Value, !part.Dollar
	case *syntax.DblQuoted:
		if len(part.Parts) == 1 {
			if lit, isLit := part.Parts[0].(*syntax.Lit); isLit {
				text, ok = lit.Value, !strings.Contains(lit.Value, `\`)
			}
		}
	}
	a.spend(wordCost + len(text))
	return a.literal(text), ok
}

func (a *analyzer) literal(text string) string {
	if a.inString {
		return strings.ReplaceAll(text, placeholder, Unknown)
	}
	return text
}

func (e *expansion) value() value { return value{string(e.buffer), e.marks} }

func (e *expansion) endField() {
	if e.open {
		e.a.spend(wordCost)
		e.fields = append(e.fields, e.value())
	}
	e.buffer, e.marks, e.open = e.buffer[:0], 0, false
}

func (e *expansion) add(v value) {
	e.a.spend(len(v.text))
	e.buffer, e.marks, e.open = append(e.buffer, v.text...), e.marks|v.marks, true
}

// addResult adds the result of an expansion, which is split and globbed unless it is quoted.
func (e *expansion) addResult(v value, q quoting) {
	if !e.splits || q == inQuotes {
		e.add(v)
		return
	}
	separators := e.a.separators()
	for rest := v.text; rest != ""; {
		at := strings.IndexAny(rest, separators)
		if at < 0 {
			at = len(rest)
		}
		if at > 0 {
			e.add(globbed(v.with(rest[:at])))
		}
		if at < len(rest) {
			e.endField()
		}
		rest = rest[min(at+1, len(rest)):]
	}
}

// separators returns the characters at which words are split.
func (a *analyzer) separators() string {
	text := a.get("IFS").first().text
	if len(text) > maxPattern {
		a.refuse("IFS is over %d bytes long", maxPattern)
	}
	return strings.ReplaceAll(text, Unknown, " \t\n")
}

func globbed(v value) value {
	if strings.ContainsAny(v.text, "*?[") {
		v.marks |= markGlob
	}
	return v
}

// tilde expands a leading ~ and returns the remaining parts. Bash also does so after the = of a
// word that looks like an assignment, such as of=~/x.
func (e *expansion) tilde(parts []syntax.WordPart) []syntax.WordPart {
	if len(parts) == 0 {
		return parts
	}
	lit, ok := parts[0].(*syntax.Lit)
	if !ok {
		return parts
	}
	before, after, found := strings.Cut(lit.Value, "~")
	if name, assigns := strings.CutSuffix(before, "="); !found || before != "" && (!assigns || !syntax.ValidName(name)) {
		return parts
	}
	user, _, slash := strings.Cut(after, "/")
	if !slash && len(parts) > 1 || strings.Contains(user, `\`) {
		return parts
	}
	home := value{text: "/home/" + user}
	switch user {
	case "":
		if home = e.a.variable("HOME"); home.is(markUnset) {
			home = value{text: Home}
		}
	case "+":
		home = e.a.dir()
	case "-":
		home = e.a.variable("OLDPWD")
	case "root":
		home.text = "/root"
	default:
		if !syntax.ValidName(strings.ReplaceAll(user, "-", "_")) {
			return parts
		}
	}
	e.add(home.with(before + home.text))
	e.lit(after[len(user):], unquoted)
	return parts[1:]
}

func (e *expansion) parts(parts []syntax.WordPart, q quoting) {
	a := e.a
	for _, part := range parts {
		switch p := part.(type) {
		case *syntax.Lit:
			e.lit(p.Value, q)
		case *syntax.SglQuoted:
			text := a.literal(p.Value)
			if p.Dollar {
				text, _, _ = strings.Cut(unescape(p.Value, 0), "\x00")
				text = a.literal(text)
			}
			e.add(value{text: text})
		case *syntax.DblQuoted:
			e.open = e.open || len(p.Parts) == 0
			e.parts(p.Parts, inQuotes)
		case *syntax.ParamExp:
			e.parameter(p, q)
		case *syntax.CmdSubst:
			e.addResult(a.substitute(p), q)
		case *syntax.ArithmExp:
			a.arithmetic(p.X)
			e.add(unknown)
		case *syntax.ProcSubst:
			e.add(a.processSubstitution(p))
		case *syntax.ExtGlob:
			if hasSubstitution(p.Pattern.Value) {
				a.refuse("an extended glob holds a command substitution, which bash runs but the parser cannot see; put its result in a variable first")
			}
			e.add(value{"*", markGlob})
		default:
			a.refuse("it uses syntax that bash does not have")
		}
	}
}

func hasSubstitution(text string) bool {
	return strings.Contains(text, "$(") || strings.Contains(text, "`") || strings.Contains(text, "<(") ||
		strings.Contains(text, ">(") || strings.Contains(text, "${ ") || strings.Contains(text, "${|")
}

// lit adds source text, without the backslashes that only escape.
func (e *expansion) lit(text string, q quoting) {
	for text = e.a.literal(text); text != ""; {
		before, after, escape := strings.Cut(text, `\`)
		switch {
		case before == "":
		case q == inDefault:
			e.addResult(value{text: before}, q)
		case q == unquoted:
			e.add(globbed(value{text: before}))
		default:
			e.add(value{text: before})
		}
		if !escape {
			return
		}
		if after == "" {
			e.add(value{text: `\`})
			return
		}
		if q == inQuotes && !strings.Contains("$`\\\"\n", after[:1]) || q == inDocument && !strings.Contains("$`\\\n", after[:1]) {
			e.add(value{text: `\`})
		}
		if after[0] != '\n' {
			e.add(value{text: after[:1]})
		}
		text = after[1:]
	}
}

func (a *analyzer) capture(stmts []*syntax.Stmt, asWord bool) value {
	listening, capturing, redirected := a.listening, a.capturing, a.redirected
	a.listening, a.capturing, a.redirected = true, asWord, Command{}
	a.forks++
	out := a.subshell(func() value { return a.list(stmts) })
	a.forks--
	a.listening, a.capturing, a.redirected = listening, capturing, redirected
	return out
}

func (a *analyzer) substitute(s *syntax.CmdSubst) value {
	out := a.capture(s.Stmts, true)
	if len(s.Stmts) == 1 && s.Stmts[0].Cmd == nil { // $(<file)
		out = unknown
	}
	return value{strings.TrimRight(out.text, "\n"), out.marks &^ (markFile | markUnset)}
}

func (a *analyzer) processSubstitution(s *syntax.ProcSubst) value {
	stdin := a.stdin
	if s.Op == syntax.CmdOut {
		a.stdin = stdin.derived()
	}
	out := a.capture(s.Stmts, false)
	a.stdin = stdin
	name := "/dev/fd/" + strconv.Itoa(63+len(a.files))
	a.track(name, file{content: out, pipe: true})
	return value{text: name}
}
