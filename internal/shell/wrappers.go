package shell

import (
	"slices"
	"strings"
)

// useCode follows an argument that is run, and reports whether that gave the call its output.
func (c *call) useCode(arg argument) bool {
	a := c.a
	switch arg.role {
	case roleAssign: // followed with the command that it is for
		return false
	case roleCode:
		c.coded = true
		a.foreignCode(arg.value)
		return false
	case roleSed:
		c.sed(arg.value)
		return false
	case roleAwk:
		c.awk(arg.value)
		return false
	case roleGitSetting:
		c.gitSetting(arg)
		return false
	case roleCommand:
		c.out = c.inChild(func() value { return a.run(c.withRest(arg.value)) })
	case roleEachInput:
		c.out = c.inChild(func() value { return c.eachInput(c.withRest(arg.value)) })
	case roleShell:
		if arg.operand {
			c.out = c.inChild(func() value { return a.childShell(c.rest, func() value { return a.code(arg.value) }) })
		} else {
			c.out = a.childShell(nil, func() value { return a.code(arg.value) })
		}
	case roleShellWords:
		text := a.join(c.withRest(arg.value), " ")
		c.out = c.inChild(func() value { return a.childShell(nil, func() value { return a.code(text) }) })
	case roleEval:
		text := a.join(c.withRest(arg.value), " ")
		if c.out = a.code(text); !text.known() && !text.opaque() {
			a.flag(TagUnknownCode)
		}
	case roleSource:
		if len(c.rest) > 0 {
			a.set(namePositional, positional(c.rest))
		}
		c.out = a.script(c.access(OpRead, c.dir, arg.value), true)
	case roleScript:
		c.out = c.runScript(arg.value, c.rest)
	}
	c.coded = true
	return true
}

func (c *call) withRest(first value) []value {
	c.a.spend(16 * len(c.rest))
	return append([]value{first}, c.rest...)
}

// inChild runs body in the folder and environment that the call gives to what it wraps.
func (c *call) inChild(body func() value) value {
	a := c.a
	if name := c.command().Program; name == "command" || name == "builtin" {
		return body()
	}
	return a.subshell(func() value {
		a.changeDir(c.dir)
		for _, arg := range c.arguments {
			if arg.role == roleAssign {
				a.assignWord(arg.value)
			}
		}
		return body()
	})
}

// runScript follows an interpreter that is given a file, or "-" for its input.
func (c *call) runScript(name value, args []value) value {
	a := c.a
	at := value{text: "/dev/stdin"}
	if scheme, _, ok := cutScheme(name.text); ok && strings.HasPrefix(scheme, "http") && !isLoopback(HostOf(name.text)) {
		a.flag(TagRunsDownload)
	}
	if name.text != "-" {
		at = c.access(OpRead, c.dir, name)
	}
	if c.interprets == "shell" {
		return a.childShell(append([]value{name}, args...), func() value { return a.script(at, true) })
	}
	text := a.content(at)
	a.foreignCode(text)
	for _, arg := range args {
		if !isOption(arg) {
			c.access(OpRead, c.dir, arg)
		}
	}
	return value{Unknown, (text.marks | a.stdin.marks) & markDownloaded}
}

// eachInput follows xargs and parallel, which add their input to a command's arguments.
func (c *call) eachInput(argv []value) value {
	a := c.a
	input, marker := a.stdin, ""
	if len(c.input) > 0 || slices.ContainsFunc(c.command().Accesses, func(x Access) bool { return x.Op == OpRead }) {
		input = a.join(append(c.input, input.derived()), "\n")
	}
	if at := slices.IndexFunc(argv, func(v value) bool { return v.text == ":::" }); at >= 0 {
		input, argv = a.join(argv[at+1:], "\n"), argv[:at]
	}
	if slices.ContainsFunc(argv, func(v value) bool { return strings.Contains(v.text, "{}") }) {
		marker = "{}"
	}
	for _, arg := range c.arguments {
		if arg.role == rolePlaceholder {
			marker = arg.text
		}
	}
	input.marks &^= markFile | markInexact
	stdin := a.stdin
	a.stdin = value{}
	defer func() { a.stdin = stdin }()
	run := func(argv []value) value {
		if len(argv) > 0 && strings.Contains(argv[0].text, " ") { // parallel hands it to a shell
			return a.code(a.join(argv, " "))
		}
		return a.run(argv)
	}
	if marker == "" {
		items := a.split(input, " \t\n")
		for i, item := range items {
			items[i].text = strings.Trim(item.text, `'"`)
		}
		return run(slices.Concat(argv, items))
	}
	var outputs []value
	for _, line := range append(a.split(input, "\n"), value{}) {
		if line.text != "" || len(outputs) == 0 {
			outputs = append(outputs, run(a.fill(argv, marker, line)))
		}
	}
	return a.join(outputs, "")
}

// fill returns argv with item in place of each marker.
func (a *analyzer) fill(argv []value, marker string, item value) []value {
	filled := make([]value, len(argv))
	for i, arg := range argv {
		n := strings.Count(arg.text, marker)
		a.spend(wordCost + len(arg.text) + n*len(item.text))
		if filled[i] = arg; n > 0 {
			filled[i] = value{strings.ReplaceAll(arg.text, marker, item.text), arg.marks | item.marks}
		}
	}
	return filled
}
