package shell

import (
	"regexp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"
)

// maxPattern is the longest pattern that ${name#pattern} and the like are worked out for.
const maxPattern = 256

// variable returns the value of $name.
func (a *analyzer) variable(name string) value {
	b := a.get(name)
	if b.unset {
		return a.unsetValue()
	}
	return a.element(b, name, 0)
}

// unsetValue is unknown rather than empty, since a profile or the caller may provide the variable.
func (a *analyzer) unsetValue() value { return value{Unknown, markUnset} }

func (a *analyzer) element(b binding, key any, index int) value {
	if index < 0 {
		index += len(b.values)
	}
	switch {
	case len(b.values) == 0:
		return value{}
	case b.unordered && len(b.values) > maxPossibilities:
		return unknown
	case b.unordered:
		return b.values[a.pick([1]any{key}, len(b.values))]
	case index < 0 || index >= len(b.values):
		return value{}
	}
	return b.values[index]
}

// lookup returns the values that p names, and whether each is a field of its own.
func (a *analyzer) lookup(p *syntax.ParamExp) (values []value, separate bool) {
	name := p.Param.Value
	index := ""
	if word, ok := p.Index.(*syntax.Word); ok {
		index = word.Lit()
	}
	if index != "@" && index != "*" {
		a.arithmetic(p.Index)
	}
	if p.Excl {
		target := a.variable(name)
		a.checkSubscript(target)
		if p.Index != nil || p.Names != 0 || !syntax.ValidName(target.text) {
			return []value{unknown}, false
		}
		name = target.text
	}
	if name == "@" || name == "*" {
		name, index = namePositional, name
	}
	if name[0] >= '1' && name[0] <= '9' {
		n, _ := strconv.Atoi(name)
		return []value{a.element(a.get(namePositional), p, n-1)}, false
	}
	b := a.get(name)
	switch {
	case b.unset:
		return []value{a.unsetValue()}, false
	case index == "@" || index == "*":
		return b.values, index == "@"
	case p.Index == nil:
		return []value{a.element(b, name, 0)}, false
	}
	n, ok := a.number(p.Index)
	b.unordered = b.unordered || !ok
	return []value{a.element(b, p, n)}, false
}

// number returns the value of an expression that is a plain integer.
func (a *analyzer) number(expr syntax.ArithmExpr) (int, bool) {
	switch x := expr.(type) {
	case *syntax.Word:
		n, err := strconv.ParseInt(x.Lit(), 0, 32)
		return int(n), err == nil
	case *syntax.UnaryArithm:
		n, ok := a.number(x.X)
		return -n, ok && x.Op == syntax.Minus
	}
	return 0, false
}

func (e *expansion) parameter(p *syntax.ParamExp, q quoting) {
	a := e.a
	if p.Param == nil || p.Param.Value == "" {
		a.refuse("it uses syntax that bash does not have")
	}
	a.enter()
	defer a.leave()
	values, separate := a.lookup(p)
	switch {
	case p.Length:
		values = []value{unknown}
	case p.Slice != nil:
		values = a.slice(p, values, separate)
	case p.Repl != nil:
		values = a.replace(p.Repl, values)
	case p.Exp != nil:
		var done bool
		if values, done = e.operator(p, values, q); done {
			return
		}
	}
	if !separate || !e.splits {
		e.addResult(a.join(values, " "), q)
		return
	}
	for i, v := range values {
		if i > 0 {
			e.endField()
		}
		e.addResult(v, q)
	}
}

// operator applies the operator of ${name<op>word}. It reports true if it added the result itself.
func (e *expansion) operator(p *syntax.ParamExp, values []value, q quoting) ([]value, bool) {
	a, op := e.a, p.Exp.Op
	current := a.join(values, " ")
	missing := current.text == Unknown && current.is(markUnset)
	switch op {
	case syntax.DefaultUnsetOrNull, syntax.AssignUnsetOrNull, syntax.AlternateUnsetOrNull:
		missing = missing || current.text == "" || current.text == Unknown && a.pick(p, 2) == 1
	case syntax.DefaultUnset, syntax.AssignUnset, syntax.AlternateUnset:
		positional := p.Param.Value[0] >= '1' && p.Param.Value[0] <= '9'
		missing = missing || len(values) == 0 || current.text == "" && positional
	default:
		return a.transform(op, a.text(p.Exp.Word), values), false
	}
	switch alternate := op == syntax.AlternateUnset || op == syntax.AlternateUnsetOrNull; {
	case missing == alternate:
		a.text(p.Exp.Word) // for its substitutions, in case a session makes it the other way round
		if alternate {
			return nil, false
		}
		return values, false
	case op == syntax.AssignUnset || op == syntax.AssignUnsetOrNull:
		assigned := a.text(p.Exp.Word)
		a.assignText(p.Param.Value, assigned)
		return []value{assigned}, false
	case p.Exp.Word == nil:
		return nil, false
	case q == unquoted || q == inDefault:
		e.parts(e.tilde(p.Exp.Word.Parts), inDefault)
	default:
		e.parts(p.Exp.Word.Parts, q)
	}
	return nil, true
}

func (a *analyzer) transform(op syntax.ParExpOperator, word value, values []value) []value {
	trim := func(format string, mode pattern.Mode) func(string) string {
		before, after, _ := strings.Cut(format, "%")
		return a.substitution(before, word, after, mode, func(re *regexp.Regexp, s string) string {
			if at := re.FindStringSubmatchIndex(s); at != nil {
				return s[:at[2]] + s[at[3]:]
			}
			return s
		})
	}
	change := func(string) string { return Unknown }
	switch {
	case op == syntax.ErrorUnset || op == syntax.ErrorUnsetOrNull:
		if len(values) == 1 && (values[0].text == "" || values[0].is(markUnset)) {
			return []value{unknown} // bash stops unless it is set
		}
		return values
	case op == syntax.RemSmallPrefix:
		change = trim("^(%)", pattern.Shortest)
	case op == syntax.RemLargePrefix:
		change = trim("^(%)", 0)
	case op == syntax.RemSmallSuffix:
		change = trim("^.*(%)$", 0)
	case op == syntax.RemLargeSuffix:
		change = trim("(%)$", 0)
	case op == syntax.LowerAll && word.text == "", op == syntax.OtherParamOps && word.text == "L":
		change = strings.ToLower
	case op == syntax.UpperAll && word.text == "", op == syntax.OtherParamOps && word.text == "U":
		change = strings.ToUpper
	case op == syntax.OtherParamOps && word.text == "P":
		a.flag(TagUnknownCode) // prompt expansion runs the substitutions in the value
	}
	return a.mapText(values, change)
}

func (a *analyzer) mapText(values []value, change func(string) string) []value {
	out := make([]value, len(values))
	for i, v := range values {
		a.spend(wordCost + len(v.text))
		if out[i] = v; v.text != Unknown {
			out[i].text = change(v.text)
		}
	}
	return out
}

// substitution returns a function that applies a shell pattern, or gives unknown if it cannot.
func (a *analyzer) substitution(before string, glob value, after string, mode pattern.Mode, apply func(*regexp.Regexp, string) string) func(string) string {
	return func(s string) string {
		if !glob.known() || len(glob.text) > maxPattern {
			return Unknown
		}
		a.spend(16*wordCost + len(s)*len(glob.text))
		source := regexp.QuoteMeta(glob.text)
		if glob.is(markGlob) {
			var err error
			if source, err = pattern.Regexp(glob.text, mode); err != nil {
				return Unknown
			}
		}
		re, err := regexp.Compile("(?s)" + before + source + after)
		if err != nil {
			return Unknown
		}
		return apply(re, s)
	}
}

func (a *analyzer) replace(r *syntax.Replace, values []value) []value {
	glob, with := a.text(r.Orig), a.text(r.With)
	before, after := "", ""
	if rest, ok := strings.CutPrefix(glob.text, "#"); ok && !r.All {
		before, glob.text = "^", rest
	} else if rest, ok := strings.CutPrefix(glob.text, "%"); ok && !r.All {
		after, glob.text = "$", rest
	}
	return a.mapText(values, a.substitution(before, glob, after, 0, func(re *regexp.Regexp, s string) string {
		if r.All {
			a.spend(len(s) * len(with.text))
			return re.ReplaceAllLiteralString(s, with.text)
		}
		if at := re.FindStringIndex(s); at != nil {
			return s[:at[0]] + with.text + s[at[1]:]
		}
		return s
	}))
}

func (a *analyzer) slice(p *syntax.ParamExp, values []value, separate bool) []value {
	a.arithmetic(p.Slice.Offset)
	a.arithmetic(p.Slice.Length)
	offset, ok := a.number(p.Slice.Offset)
	length, hasLength := a.number(p.Slice.Length)
	whole := a.join(values, " ")
	if !ok && p.Slice.Offset != nil || !hasLength && p.Slice.Length != nil || !whole.known() {
		return []value{whole.derived()}
	}
	bounds := func(size int) (from, to int) {
		if offset < 0 {
			offset += size
		}
		from, to = min(max(offset, 0), size), size
		if hasLength && length < 0 {
			to += length
		} else if hasLength {
			to = min(size, from+length)
		}
		return from, max(from, to)
	}
	if separate {
		if p.Param.Value == "@" && offset > 0 {
			offset--
		}
		from, to := bounds(len(values))
		return values[from:to]
	}
	a.spend(len(whole.text))
	runes := []rune(whole.text)
	from, to := bounds(len(runes))
	return []value{whole.with(string(runes[from:to]))}
}
