package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func (a *analyzer) assign(assign *syntax.Assign) {
	name := assign.Name.Value
	var prior binding
	if assign.Append || assign.Index != nil {
		prior = a.get(name)
		a.spend(16 * len(prior.values))
	}
	switch {
	case assign.Array != nil:
		b := binding{values: slices.Clone(prior.values), unordered: prior.unordered}
		for _, element := range assign.Array.Elems {
			a.arithmetic(element.Index)
			b.unordered = b.unordered || element.Index != nil
			if element.Value != nil {
				b.values = a.word(b.values, element.Value)
			}
		}
		b.unordered = b.unordered || slices.Contains(b.values, unknown)
		a.set(name, b)
	case assign.Index != nil:
		a.arithmetic(assign.Index)
		a.set(name, binding{values: append(slices.Clone(prior.values), a.text(assign.Value)), unordered: true})
	default:
		v := a.text(assign.Value)
		if assign.Append {
			v = a.join([]value{prior.first(), v}, "")
		}
		a.assignText(name, v)
	}
}

// assignText sets a variable, and follows what the catalog says that programs do with it.
func (a *analyzer) assignText(name string, v value) {
	a.checkSubscript(value{text: name})
	if before, _, ok := strings.Cut(v.text, "["); ok && syntax.ValidName(before) {
		a.checkSubscript(v)
	}
	if strings.HasPrefix(name, "BASH_FUNC_") {
		a.flag(TagUnknownCode)
	}
	if !syntax.ValidName(name) {
		return
	}
	a.set(name, scalar(v))
	switch variableRole(name) {
	case variableLoads:
		a.flag()
	case variablePath:
		if slices.ContainsFunc(strings.Split(v.text, ":"), func(dir string) bool { return !isSystemDir(dir) }) {
			a.flag()
		}
	case variableCommand:
		a.helperCommand(v)
	case variableStartup:
		a.subshell(func() value { return a.script(a.resolve(a.dir(), v), true) })
		fallthrough
	case variablePrompt:
		if a.flag(); hasSubstitution(v.text) {
			a.flag(TagUnknownCode)
		}
	}
}

type variableUse uint8

const (
	variableInert   variableUse = iota
	variableLoads               // makes programs load code or settings
	variablePath                // says where programs are found
	variableCommand             // is run by a shell
	variableStartup             // names a script that each shell runs
	variablePrompt              // is expanded again
)

func variableRole(name string) variableUse {
	switch name {
	case "PATH":
		return variablePath
	case "PAGER", "MANPAGER", "GIT_PAGER", "EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_SSH_COMMAND",
		"GIT_EXTERNAL_DIFF", "GIT_ASKPASS", "SSH_ASKPASS", "PROMPT_COMMAND", "RSYNC_RSH":
		return variableCommand
	case "BASH_ENV":
		return variableStartup
	case "PS4":
		return variablePrompt
	case "HOME", "XDG_CONFIG_HOME", "CDPATH", "GCONV_PATH", "LESSOPEN", "LESSCLOSE", "RIPGREP_CONFIG_PATH", "TAR_OPTIONS",
		"NODE_OPTIONS", "PERL5OPT", "RUBYOPT", "GOFLAGS", "BASH_CMDS", "SHELLOPTS", "BASHOPTS":
		return variableLoads
	case "GIT_TERMINAL_PROMPT", "GIT_OPTIONAL_LOCKS":
		return variableInert
	}
	identity := strings.HasPrefix(name, "GIT_AUTHOR_") || strings.HasPrefix(name, "GIT_COMMITTER_")
	if strings.HasPrefix(name, "LD_") || strings.HasPrefix(name, "GIT_") && !identity {
		return variableLoads
	}
	return variableInert
}

// declare follows declare, export, local, readonly and typeset.
func (a *analyzer) declare(c *syntax.DeclClause) {
	local, reference := c.Variant.Value == "local", false
	for _, arg := range c.Args {
		if arg.Name == nil {
			for _, word := range a.word(nil, arg.Value) {
				reference = reference || strings.HasPrefix(word.text, "-") && strings.Contains(word.text, "n")
				a.assignWord(word)
			}
			continue
		}
		if local {
			a.makeLocal(arg.Name.Value)
		}
		if arg.Naked {
			a.arithmetic(arg.Index)
			continue
		}
		if a.assign(arg); reference && c.Variant.Value != "export" {
			a.set(arg.Name.Value, scalar(a.variable(a.variable(arg.Name.Value).text)))
		}
	}
}

// assignWord follows NAME=value given as an argument, and reports whether word is one.
func (a *analyzer) assignWord(word value) bool {
	name, text, ok := strings.Cut(word.text, "=")
	if ok {
		a.assignText(name, word.with(text))
	} else if word.opaque() {
		a.inherited = true
	}
	return ok
}

// checkSubscript refuses text that bash would evaluate as an array element with code in its index.
func (a *analyzer) checkSubscript(v value) {
	if _, index, ok := strings.Cut(v.text, "["); ok && hasSubstitution(index) {
		a.refuse("a quoted array subscript holds a command substitution, which bash runs but the parser cannot see; put its result in a variable first")
	}
}

func (a *analyzer) arithmetic(expr syntax.ArithmExpr) {
	for expr != nil {
		switch x := expr.(type) {
		case *syntax.Word:
			a.operand(a.text(x))
			return
		case *syntax.ParenArithm:
			expr = x.X
		case *syntax.UnaryArithm:
			if x.Op == syntax.Inc || x.Op == syntax.Dec {
				a.forget(x.X)
			}
			expr = x.X
		case *syntax.BinaryArithm:
			a.enter()
			a.arithmetic(x.Y)
			a.leave()
			if op := x.Op.String(); strings.HasSuffix(op, "=") && !slices.Contains([]string{"==", "!=", "<=", ">="}, op) {
				a.forget(x.X)
			}
			expr = x.X
		default:
			a.refuse("it uses syntax that bash does not have")
		}
	}
}

// operand checks text that bash evaluates as arithmetic, where a name stands for its value.
func (a *analyzer) operand(v value) {
	a.checkSubscript(v)
	for _, b := range a.names[v.text] {
		a.spend(len(b.first().text))
		a.checkSubscript(b.first())
	}
}

func (a *analyzer) forget(target syntax.ArithmExpr) {
	if word, ok := target.(*syntax.Word); ok && syntax.ValidName(word.Lit()) {
		a.operand(value{text: word.Lit()})
		a.set(word.Lit(), scalar(unknown))
	}
}

func (a *analyzer) test(expr syntax.TestExpr) {
	switch x := expr.(type) {
	case *syntax.Word:
		a.text(x)
	case *syntax.ParenTest:
		a.test(x.X)
	case *syntax.UnaryTest:
		a.testOperand(x.X, x.Op == syntax.TsVarSet)
	case *syntax.BinaryTest:
		numeric := slices.Contains([]string{"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}, x.Op.String())
		a.testOperand(x.X, numeric)
		a.testOperand(x.Y, numeric)
	}
}

func (a *analyzer) testOperand(expr syntax.TestExpr, evaluated bool) {
	if word, ok := expr.(*syntax.Word); ok && evaluated {
		a.operand(a.text(word))
	} else {
		a.test(expr)
	}
}
