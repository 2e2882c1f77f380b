package shell

import (
	"path"
	"slices"
	"strings"
)

// unlisted stands for a program that the catalog lacks.
var unlisted program

// run follows one builtin or program, and returns what it prints.
func (a *analyzer) run(argv []value) value {
	if len(argv) == 0 {
		return value{}
	}
	a.enter()
	defer a.leave()
	name := argv[0]
	base := name.text[strings.LastIndexByte(name.text, '/')+1:]
	p := a.catalog.find(base)
	if strings.Contains(base, Unknown) || name.is(markGlob) && base != "[" && strings.ContainsAny(base, "*?[") ||
		name.is(markUnset) && p == nil && !name.known() {
		return a.runUnknown(argv)
	}
	local := false
	if base != name.text {
		at := a.resolve(a.dir(), name)
		if f, made := a.files[at.text]; made && f.origin != "" && f.content.text == "" {
			base = path.Base(f.origin)
			p = a.catalog.find(base)
		} else if made {
			a.emit(Command{Program: base, Local: true, Args: texts(argv[1:]), Kind: KindRun})
			return a.childShell(argv, func() value { return a.script(at, false) })
		} else if len(a.files) > 0 && at.known() {
			base = path.Base(at.text)
			p = a.catalog.find(base)
		}
		local = !isSystemDir(path.Dir(at.text))
	}
	related := false
	if p == nil {
		p = a.catalog.findFamily(base)
		if related = p != nil; !related {
			p = &unlisted
		}
	}
	c := call{a: a, kind: KindRun, dir: a.dir(), scope: make([]*program, 0, 3)}
	c.operands, c.arguments = make([]value, 0, len(argv)-1), make([]argument, 0, len(argv)-1)
	c.descend(p)
	args := argv[1:]
	if p.prints == printsFound {
		args = nil // find's arguments are an expression of its own
	}
	c.parse(args)
	command := Command{Program: base, Local: local, Args: texts(argv[1:]), Operands: c.operandTexts()}
	c.index = a.emit(command)
	if c.asksForHelp(args) {
		c.help(p != &unlisted, args[len(args)-1].text)
	} else {
		c.perform(argv)
	}
	if (local || related) && c.kind != KindTest {
		c.kind = KindRun
	}
	if local && Within(a.resolve(a.dir(), name).text, Workspace) {
		// A script of the project's that shares a name with sudo or reboot has none of their power.
		c.tags = slices.DeleteFunc(slices.Clone(c.tags), func(tag string) bool { return tag == tagPrivilege || tag == tagHalt })
	}
	c.command().Kind, c.command().Tags = c.kind, c.tags
	if !local && base == name.text {
		a.builtin(base, argv[1:])
	}
	return c.out
}

func (c *call) command() *Command { return &c.a.commands[c.index] }

func (c *call) operandTexts() []string {
	operands := slices.Grow(c.subcommands, len(c.operands))
	for _, operand := range c.operands {
		operands = append(operands, operand.text)
	}
	return operands
}

func (c *call) help(listed bool, flag string) {
	c.tags, c.out = nil, unknown
	// Build tools load the project's code even to print their help.
	if listed && (flag == "--version" || c.kind <= KindEdit) {
		c.kind = KindRead
	}
}

// runUnknown follows a command whose program cannot be named.
func (a *analyzer) runUnknown(argv []value) value {
	name, tag := argv[0], TagUnknownCode
	if name.is(markDownloaded) && name.opaque() {
		tag = TagRunsDownload
	}
	a.emit(Command{Program: Unknown, Args: texts(argv[1:]), Kind: KindRun, Tags: []string{tag}})
	// It may also turn out to be one of these, which can only make the verdict stricter.
	switch {
	case name.is(markUnset) && name.text == Unknown:
		a.run(argv[1:])
	case name.is(markUnset):
		a.run(append([]value{{text: strings.ReplaceAll(name.text, Unknown, "")}}, argv[1:]...))
	case name.known() && strings.HasPrefix(name.text, "/"):
		for _, match := range a.programsLike(path.Base(name.text)) {
			a.run(append([]value{{text: match}}, argv[1:]...))
		}
	}
	return unknown
}

// programsLike returns the catalog's programs whose names fit glob, unless that is very many.
func (a *analyzer) programsLike(glob string) (matches []string) {
	a.spend(len(a.catalog.programs) * (8 + len(glob)))
	for name := range a.catalog.programs {
		if ok, _ := path.Match(glob, name); ok {
			matches = append(matches, name)
		}
	}
	if len(matches) > maxPossibilities {
		return nil
	}
	slices.Sort(matches)
	return matches
}

// childShell runs body in a new shell whose $0, $1 and so on are argv.
func (a *analyzer) childShell(argv []value, body func() value) value {
	return a.subshell(func() value {
		if len(argv) > 0 {
			a.set("0", scalar(argv[0]))
			argv = argv[1:]
		}
		a.set(namePositional, positional(argv))
		a.set("IFS", initial("IFS"))
		return body()
	})
}

// code follows shell text in the current shell. Unknown text that stands where an argument would
// is taken to be just that.
func (a *analyzer) code(text value) value {
	switch {
	case text.opaque() && text.is(markDownloaded):
		a.flag(TagRunsDownload)
		return unknown
	case text.opaque() && text.is(markFile):
		a.flag() // a script like any other
		a.inherited = true
		return unknown
	case text.is(markInexact):
		a.flag(TagUnknownCode)
	case !text.known():
		a.flag()
	}
	a.spend(4*len(text.text) + wordCost)
	tree, err := Parse(strings.ReplaceAll(text.text, Unknown, placeholder))
	if err != nil && text.known() && !text.is(markInexact) {
		a.refuse("of the text that it hands to a shell, %v", err)
	} else if err != nil {
		a.flag(TagUnknownCode)
		return unknown
	}
	inString := a.inString
	a.inString = true
	out := a.list(tree.Stmts)
	a.inString = inString
	return out
}

// helperCommand follows a command that a program keeps for later, such as its pager.
func (a *analyzer) helperCommand(text value) {
	if text.opaque() {
		a.flag()
		return
	}
	stdin := a.stdin
	a.stdin = value{Unknown, markFile}
	a.childShell(nil, func() value { return a.code(text) })
	a.stdin = stdin
}

// script follows the running of a file. Unless a shell is told to read it, its first line decides.
func (a *analyzer) script(at value, shell bool) value {
	text := a.content(at)
	if interpreter, ok := strings.CutPrefix(text.text, "#!"); ok && !shell {
		interpreter, _, _ = strings.Cut(interpreter, "\n")
		if !slices.ContainsFunc(strings.Fields(interpreter), a.isShell) {
			return unknown
		}
	}
	if stdin := a.stdin; isStdin(at.text) {
		a.stdin = value{} // the script has used it up
		defer func() { a.stdin = stdin }()
	}
	return a.code(text)
}

func (a *analyzer) isShell(program string) bool {
	p := a.catalog.find(path.Base(program))
	return p != nil && p.interprets == "shell"
}

// foreignCode follows code in another language, of which only the origin matters.
func (a *analyzer) foreignCode(text value) {
	if text.is(markDownloaded) && text.opaque() {
		a.flag(TagRunsDownload)
	}
}
